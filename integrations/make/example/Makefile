include ../rbolt.mk
RBOLT_TRAIN = {} 100000

all: primes

primes.linked: ../../primes.c
	$(CC) -O2 $< $(LDFLAGS) -o $@
