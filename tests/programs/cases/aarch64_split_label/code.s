	.text
	.globl	peek, resume_from
	.type	peek, %function
peek:	.cfi_startproc
	mov	x1, x0
	mov	x0, -1
.Lload:	ldr	x0, [x1]
.Lresume:
	add	x0, x0, 100
	ret
	.cfi_endproc
	.size	peek, . - peek

	.type	resume_from, %function
resume_from:
	.cfi_startproc
	b	2f
1:	add	x1, x1, :lo12:.Lload
	add	x2, x2, :lo12:.Lresume
	cmp	x0, x1
	csel	x0, x2, xzr, eq
	ret
2:	adrp	x1, .Lload
	adrp	x2, .Lresume
	b	1b
	.cfi_endproc
	.size	resume_from, . - resume_from

	// `ldr x0` and `adr x0`, of every word in the 2 KiB before the table, and then a word that is no instruction.
	.set	back, 0
	.rept	256
	.set	back, back + 3
	.word	0x58000000 | (-back & 0x7ffff) << 5, 0x10000000 | (-back & 0x7ffff) << 5
	.set	back, back + 1
	.endr
	.word	0xd6ffffff
	.section .note.GNU-stack, "", %progbits
