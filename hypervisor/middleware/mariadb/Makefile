# Run by scripts/mariadb-engine, which puts MariaDB's headers in $(OUT).
OBJECTS := $(OUT)/objects
SERVER := $(OUT)/server/usr
CXXFLAGS ?= -O2 -D_FORTIFY_SOURCE=2 -fstack-protector-strong
FLAGS := -std=c++17 -Wall -Wextra -Werror -fPIC -fvisibility=hidden -pthread -MMD -MP -I.
SERVER_HEADERS := $(SERVER)/include/mariadb/server \
	$(addprefix $(OUT)/source/,include sql wsrep-lib/include wsrep-lib/wsrep-API/v26)
SERVER_FLAGS := -DMYSQL_DYNAMIC_PLUGIN -DHAVE_CONFIG_H -DDBUG_OFF -DNDEBUG \
	$(addprefix -isystem ,$(SERVER_HEADERS))

objects = $(patsubst %.cc,$(OBJECTS)/%.o,$(sort $(wildcard $1/*.cc)))

# A running server may have the old file mapped, so the new one takes its place by a rename.
$(OUT)/ha_lostwax.so: $(call objects,core) $(call objects,plugin)
	$(CXX) -shared -pthread -Wl,-z,relro,-z,now $(LDFLAGS) -o $@.new $^ \
		$(wildcard $(SERVER)/lib/*/libmysqlservices.a)
	mv $@.new $@

.PHONY: test
test: $(OUT)/unit-tests
	$< --gtest_brief

$(OUT)/unit-tests: $(call objects,core) $(call objects,tests)
	$(CXX) -pthread $(LDFLAGS) -o $@ $^ -lgtest_main -lgtest

$(OBJECTS)/plugin/%.o: EXTRA = $(SERVER_FLAGS)
$(OBJECTS)/tests/%.o: EXTRA = -O0 -U_FORTIFY_SOURCE
$(OBJECTS)/%.o: %.cc Makefile
	mkdir -p $(@D)
	$(CXX) $(FLAGS) $(CXXFLAGS) $(EXTRA) -c -o $@ $<

-include $(wildcard $(OBJECTS)/*/*.d)
