# `make demo` runs the main job, and leaves a table, an HDF5 dump and a plot in the build folder.
DEMO := $(BUILD)/demo

.PHONY: demo
demo: $(BUILD)/bin/qg-gemm
	@mkdir -p $(DEMO)
	$< --x outliers:256x2048 --w normal:1024x2048 --format nvfp4 --format mxfp4 --format e4m3 --format int8:block=row \
		--out $(DEMO)/gemm.h5 --plot $(DEMO)/gemm.png >$(DEMO)/gemm.txt
	@cat $(DEMO)/gemm.txt
	@echo; echo "Wrote gemm.txt, gemm.h5 and gemm.png in $(DEMO)/"
