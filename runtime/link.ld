/* An image is bytes that rbolt copies to any page boundary, so nothing in it may be written or relocated. */

PHDRS { image PT_LOAD FLAGS(5); }

SECTIONS {
  . = 0;
  .text : { *(.rbolt.first) *(.text .text.*) *(.rodata .rodata.* .srodata .srodata.*) *(.rbolt.last) } :image
  .eh_frame : { KEEP(*(.eh_frame)) } :image

  .writable : { *(.data .data.* .sdata .sdata.* .bss .bss.* .sbss .sbss.* COMMON) }
  .got : { *(.got .got.plt .plt .iplt) }
  .rela.dyn : { *(.rela.dyn .rela.plt) }

  .symtab 0 : { *(.symtab) }
  .strtab 0 : { *(.strtab) }
  .shstrtab 0 : { *(.shstrtab) }
  /DISCARD/ : { *(.dynamic .dynsym .dynstr .hash .gnu.hash .gnu.version* .comment .note.* .riscv.attributes) }
}

ASSERT(SIZEOF(.writable) == 0, "the runtime has a mutable static, or a constant that holds a pointer")
ASSERT(SIZEOF(.got) == 0, "the runtime reaches a symbol through the GOT or the PLT")
ASSERT(SIZEOF(.rela.dyn) == 0, "the runtime needs dynamic relocations")
