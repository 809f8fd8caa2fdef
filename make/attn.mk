# As for lib/quant: choices between floats then take fewer instructions. No value changes.
$(BUILD)/obj/lib/attn/%.o: QG_CFLAGS += -fno-trapping-math
