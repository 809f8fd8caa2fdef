# Without this gcc keeps a division behind the choice that uses it, and the loop stays scalar. No value changes.
$(BUILD)/obj/lib/quant/%.o: QG_CFLAGS += -fno-trapping-math
