	.macro	function name
	.globl	\name
	.type	\name, @function
\name:
	.endm
	.macro	end name
	.size	\name, . - \name
	.endm

	# Each piece of assembly lies between compiled functions, as it would in an object file of its own.
	.macro	compiled name
	.p2align 4
	function \name
	.cfi_startproc
	leaq	1(%rdi), %rax
	ret
	.cfi_endproc
	end	\name
	.p2align 4
	.endm

	.text
	# As V8's builtins: a label, functions that only offsets from it lead to, and a size in data.
	.globl	blob, blob_size, blob_entry
	.p2align 6
blob:
	function builtin_triple
	leaq	1(%rdi,%rdi,2), %rax
	ret
	end	builtin_triple
	.p2align 6, 0xcc
	function builtin_twice
	call	builtin_triple
	movq	%rax, %rdi
	jmp	builtin_triple
	end	builtin_twice
.Lblob_end:
	compiled first

	# As libffi's trampolines: one function symbol over a table that is mapped a second time.
	function trampolines
	.irp	value, 10, 20, 30
	movl	$\value, %eax
	ret
	.p2align 3
	.endr
	end	trampolines
	compiled second

	# As a Dart snapshot: a function inside an object.
	.globl	snapshot
	.type	snapshot, @object
snapshot:
	.quad	.Lsnapshot_end - snapshot, managed - snapshot
	function managed
	.cfi_startproc
	leaq	0(%rip), %rax
	ret
	.cfi_endproc
	end	managed
.Lsnapshot_end:
	end	snapshot
	compiled third

	# The argument of `skip` follows each call of it.
	function skip
	popq	%rcx
	movzbl	(%rcx), %eax
	incq	%rcx
	jmp	*%rcx
	end	skip
	function inline_argument
	.cfi_startproc
	call	skip
	.byte	0x90
	ret
	.cfi_endproc
	end	inline_argument

	.section .rodata
blob_size:
	.long	.Lblob_end - blob
blob_entry:
	.long	builtin_twice - blob
	.section .note.GNU-stack, "", @progbits
