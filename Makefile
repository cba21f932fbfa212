CFLAGS ?= -O2 -g
REQUIRED := -std=c11 -D_GNU_SOURCE -Wall -Wextra -Werror -fPIC -fvisibility=hidden -fexceptions \
  -ffp-contract=off -pthread -Icsrc $(shell pkg-config --cflags luajit)
OBJECTS := $(patsubst %.c,build/%.o,$(wildcard $(addsuffix /*.c,$(addprefix csrc/,os core ipc cuda lua))))

build/shstore.so: $(OBJECTS)
	$(CC) -shared -pthread -Wl,-z,nodelete -o $@ $^ -ldl -lm

build/%.o: %.c
	@mkdir -p $(@D)
	$(CC) $(REQUIRED) $(CFLAGS) -MMD -MP -c -o $@ $<

-include $(OBJECTS:.o=.d)
