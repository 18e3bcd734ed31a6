# Builds the layer, the fake device and their proof in OUT. Run it from this folder.

OUT ?= ../../target/strict
CFLAGS := -std=gnu11 -D_GNU_SOURCE -O1 -g -Wall -Wextra -Werror -pthread

# Each file appears whole, since tests that run side by side may all build it.
LINK = mkdir -p $(@D) && $(CC) $(CFLAGS) $(filter %.c,$^) $(1) -ldl -o $@.$$$$ && mv $@.$$$$ $@

all: $(OUT)/libstrict.so $(OUT)/libcuda.so.1 $(OUT)/proof

$(OUT)/libstrict.so: $(wildcard layer/*) device/shadow.h device/dmabuf.h
	$(call LINK,-shared -fPIC -Xlinker --version-script=layer/exports.map)

$(OUT)/libcuda.so.1: $(wildcard device/*)
	$(call LINK,-shared -fPIC -Xlinker -soname=libcuda.so.1)

$(OUT)/proof: $(wildcard proof/* device/*.h)
	$(call LINK)
