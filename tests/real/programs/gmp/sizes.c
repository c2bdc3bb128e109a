/* Does arithmetic at every size up to the argument, since each remainder enters an unrolled loop at another place. */
#include <stdio.h>
#include <stdlib.h>
#include <gmp.h>

int main(int argc, char **argv) {
  mpz_t a, b, c, d;
  mpz_inits(a, b, c, d, NULL);
  for (int limbs = 1; limbs <= atoi(argv[1]); limbs++) {
    mpz_ui_pow_ui(a, 3, 40 * limbs);
    mpz_fib_ui(b, 50 * limbs);
    mpz_mul(c, a, b);
    mpz_addmul(c, a, a);
    mpz_sqrtrem(c, d, c);
    mpz_powm_ui(d, d, 65537, a);
    mpz_tdiv_qr(c, d, d, b);
    mpz_gcd(d, d, b);
    gmp_printf("%Zd %Zx %lu\n", c, d, mpz_popcount(a));
  }
}
