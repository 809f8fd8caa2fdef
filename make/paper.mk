# Results go one way: the tools write data/, and the figures and the paper read nothing else.
FIGURES := $(filter-out common,$(basename $(notdir $(wildcard plots/figures/*.gp))))
RESULTS := $(wildcard data/*/*.csv)
PAPER_BUILD := $(BUILD)/paper
CAPTURE := $(BUILD)/capture
packages_first := $(filter deps deps-paper,$(MAKECMDGOALS))

.PHONY: tables layer-tables plots paper

# TABLES="NAME..." remakes only those.
tables: $(TOOLS)
	@make/tables.sh $(BUILD)/bin data $(TABLES)

# Downloads a model, and needs PyTorch.
layer-tables: python-package
	@mkdir -p $(CAPTURE)
	$(venv_bin)/python paper/capture.py $(CAPTURE)
	paper/layers.sh $(BUILD)/bin $(CAPTURE)
	mv $(CAPTURE)/layers-*.csv data/cpu/

draw = mkdir -p $(@D) && gnuplot -e 'file = "$@"' plots/figures/common.gp $<

# A checkout's times say nothing of which files are new, so the committed figures are always drawn.
plots: $(FIGURES:%=plots/%.png)
plots/%.png: $(PAPER_BUILD)/%.png FORCE
	cp $< $@
$(PAPER_BUILD)/%.png: plots/figures/%.gp plots/figures/common.gp $(RESULTS) | $(packages_first)
	$(draw)
$(PAPER_BUILD)/%.pdf: plots/figures/%.gp plots/figures/common.gp $(RESULTS) | $(packages_first)
	$(draw)

$(PAPER_BUILD)/numbers.tex: paper/numbers.sql $(RESULTS) | $(packages_first)
	@mkdir -p $(@D)
	sqlite3 -bail -init /dev/null <$< >$@

# The second run fills in the references.
latex = TEXINPUTS=$(PAPER_BUILD): pdflatex -interaction=nonstopmode -halt-on-error -output-directory=$(PAPER_BUILD) $<
paper: paper/quantgap.pdf
paper/quantgap.pdf: paper/quantgap.tex $(PAPER_BUILD)/numbers.tex $(FIGURES:%=$(PAPER_BUILD)/%.pdf)
	$(latex) >/dev/null && $(latex) >/dev/null || { tail -n 25 $(PAPER_BUILD)/quantgap.log; exit 1; }
	cp $(PAPER_BUILD)/quantgap.pdf $@
