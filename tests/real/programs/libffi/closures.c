/* Makes as many closures as the argument says, and calls each one directly and through ffi_call. */
#include <ffi.h>
#include <stdio.h>
#include <stdlib.h>

static void scale(ffi_cif *cif, void *result, void **arguments, void *index) {
  *(double *)result = *(int *)arguments[0] * *(double *)arguments[1] + (long)index;
}

int main(int argc, char **argv) {
  ffi_cif cif;
  ffi_type *types[] = {&ffi_type_sint, &ffi_type_double};
  if (ffi_prep_cif(&cif, FFI_DEFAULT_ABI, 2, &ffi_type_double, types) != FFI_OK)
    return 1;
  for (long index = 0; index < atol(argv[1]); index++) {
    void *code;
    ffi_closure *closure = ffi_closure_alloc(sizeof *closure, &code);
    if (!closure || ffi_prep_closure_loc(closure, &cif, scale, (void *)index, code) != FFI_OK)
      return 1;
    int count = 3;
    double factor = 0.5, result;
    ffi_call(&cif, FFI_FN(code), &result, (void *[]){&count, &factor});
    printf("%g %g\n", result, ((double (*)(int, double))code)(7, 0.25));
  }
}
