# Rules for GNU Make. Link NAME.linked with $(LDFLAGS), and ask for NAME.
#
#   NAME        is optimized with NAME.yaml and verified, or is a plain copy if there is no such profile
#   NAME.train  runs $(RBOLT_TRAIN), in which {} is the program, and writes NAME.yaml
RBOLT ?= rbolt
RBOLT_FLAGS ?= -update-debug-sections

%.linked: override LDFLAGS += -Wl,--emit-relocs

%:: %.linked %.yaml
	$(RBOLT) $< -o $@ -data=$*.yaml -O -verify $(RBOLT_FLAGS)

%:: %.linked
	cp $< $@

%.train: %.linked
	$(RBOLT) pgo $< -o /dev/null -keep-profile=$*.yaml $(RBOLT_FLAGS) -- $(RBOLT_TRAIN)
