#include <stdlib.h>
#include <unwind.h>

#define NO_LPSTART 0xff

_Unwind_Reason_Code __gxx_personality_v0(int, _Unwind_Action, _Unwind_Exception_Class, struct _Unwind_Exception *,
                                         struct _Unwind_Context *);

_Unwind_Reason_Code own_personality(int version, _Unwind_Action actions, _Unwind_Exception_Class kind,
                                    struct _Unwind_Exception *exception, struct _Unwind_Context *context) {
  const unsigned char *table = _Unwind_GetLanguageSpecificData(context);
  if (table && table[0] != NO_LPSTART)
    exit(1);
  return __gxx_personality_v0(version, actions, kind, exception, context);
}

// The encoding 0x1b is a signed distance of four bytes.
__asm__(".text\n.globl tableless\n.type tableless, %function\n.balign 4\ntableless: .cfi_startproc\n"
        ".cfi_personality 0x1b, own_personality\nret\n.cfi_endproc\n.size tableless, . - tableless");
