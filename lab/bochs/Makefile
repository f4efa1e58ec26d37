# Links the lab's board into a Bochs that has been compiled in this make's folder.

HERE := $(dir $(lastword $(MAKEFILE_LIST)))
BOCHS := source
OBJECTS := $(patsubst $(HERE)%.cc,%.o,$(wildcard $(HERE)*.cc))
WRAPPED := $(shell sed -n 's/.*WRAP("\(.*\)");/-Wl,--wrap=\1/p' $(HERE)*.cc)

# Bochs's devices have no interface for a BMC but their private members.
CXXFLAGS := -std=c++17 -O2 -Wall -Wextra -fno-access-control \
	-isystem $(BOCHS) -isystem $(BOCHS)/instrument/stubs

all: bochs dsdt.aml

bochs: $(OBJECTS) $(BOCHS)/bochs
	$(CXX) -o $@.new $(WRAPPED) $(OBJECTS) $(BOCHS)/*.o \
		-Wl,--start-group $$(find $(BOCHS) -name '*.a') -Wl,--end-group -lpthread
	mv $@.new $@

%.o: $(HERE)%.cc $(HERE)board.h $(BOCHS)/bochs
	$(CXX) $(CXXFLAGS) -c -o $@ $<

dsdt.aml: $(HERE)dsdt.asl
	$(CPP) -P -x c++ -o dsdt.asl $<
	iasl -vs -vr dsdt.asl > dsdt.log
