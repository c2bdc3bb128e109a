// The library that has nearly all of the application's time.

__attribute__((noipa)) static long step(long n) { return n % 2 ? 3 * n + 1 : n / 2; }

long work(long limit) {
    long steps = 0;
    for (long start = 1; start < limit; start++)
        for (long n = start; n != 1; n = step(n))
            steps++;
    return steps;
}
