// Runs long enough to be sampled.

__attribute__((noipa)) unsigned long heavy(unsigned long x) {
    for (int i = 0; i < 3000; i++)
        x = x * x + 1;
    return x;
}

__attribute__((noipa)) unsigned long light(unsigned long x) {
    for (int i = 0; i < 1000; i++)
        x = x * x + 3;
    return x;
}

int main(void) {
    for (int i = 0; i < 200000; i++)
        light(heavy(i));
}
