# The assembler embeds these, so the compiler does not list them as dependencies.
$(BUILD)/obj/experiments/harness/plot.c.o: plots/style.gp plots/dots.gp plots/lines.gp

# A shared libgomp would read its settings before experiments/harness/run.c has made them.
$(TOOLS): LIBS += $(wildcard $(shell $(CC) -print-file-name=libgomp.a)) -Wl,--exclude-libs,libgomp.a -ldl
