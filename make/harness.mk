# The assembler embeds these, so the compiler does not list them as dependencies.
$(BUILD)/obj/experiments/harness/plot.c.o: plots/style.gp plots/dots.gp plots/lines.gp
