# The dependency files of this Makefile hold absolute paths.
changes=src/word.h
setup() {
    c_project; ignore out
    put Makefile 'OUT := $(CURDIR)/out' '$(OUT)/shop: $(OUT)/main.o $(OUT)/other.o; cc -o $@ $^' \
        '$(OUT)/%.o: $(CURDIR)/src/%.c; mkdir -p $(OUT) && cc -MMD -c -o $@ $<' '-include $(OUT)/*.d'
}
build() { quietly make; out/shop; }
edit() { reword src/word.h; }
