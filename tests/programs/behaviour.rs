//! Each case must behave the same when instrumented, when optimized, with all its blocks reversed, and with new
//! code over its old.

use crate::harness::{Case, with_program};

macro_rules! cases {
    ($($name:ident)*) => {
        $(
            #[test]
            fn $name() {
                with_program(stringify!($name), |program| program.check_whole_cycle());
            }
        )*

        #[test]
        fn every_case_is_listed() {
            assert_eq!(Case::names(), [$(stringify!($name).to_owned()),*].into());
        }
    };
}

cases! {
    aarch64_64k_pages
    aarch64_adr_arithmetic
    aarch64_adrp_far_from_use
    aarch64_assembly_plugin
    aarch64_baseline_processor
    aarch64_bti
    aarch64_erratum_843419
    aarch64_exclusive_loop
    aarch64_far_from_old_code
    aarch64_jump_table_clang
    aarch64_jump_table_gcc
    aarch64_ld_veneers
    aarch64_literal_pool
    aarch64_lld_relaxed
    aarch64_lld_veneers
    aarch64_lto_cxx_no_rosegment
    aarch64_nothing_free
    aarch64_pac_ret
    aarch64_short_branch_range
    aarch64_split_label
    aarch64_tiny_model
    aarch64_tlsdesc_library
    aligned_functions
    backtrace_and_longjmp
    branches
    cfi_remember_at_entry
    cfi_restore_without_remember
    changes
    cold_in_place
    cold_landing_pads
    cold_switch_arms
    computed_goto
    constructor_before_entry
    debugging
    exit_status
    fast_paths
    fault_at_entry
    fault_in_range
    fault_table
    forks
    function_end
    function_identity
    hot_bounds
    huge_bss
    ifunc_resolvers
    inlined_frames
    interpreter
    jumping_leaves
    label_base_across_call
    label_differences
    label_kept_after_jump
    layout
    library_exceptions
    lukewarm
    main_thread_and_others
    mixed
    ordinary_dispatch
    own_personality
    patchable_function_entry
    plain
    plugin_without_fini
    pointers_without_relocations
    relative_code_pointers
    riscv_absolute_address
    riscv_call_pair_profile
    riscv_drifted_relocations
    riscv_extensions
    riscv_gp_relative
    riscv_label_differences
    riscv_lld_data_pointers
    riscv_lld_private_relocations
    riscv_lr_sc
    riscv_no_scratch_register
    riscv_no_unwind_tables
    riscv_outliner
    riscv_relaxed_calls
    riscv_save_restore
    riscv_short_branch_range
    riscv_split_pcrel_pairs
    riscv_tls_executable
    riscv_tls_library
    riscv_uleb128_relocations
    riscv_unrelocated_pairs
    rust_library
    rust_panics
    section_bounds
    static_glibc
    switch_without_default
    table_beyond_guard
    template_sizes
    text_bounds
    text_end
    threads
    tiny_leaves
    usdt_probes
    x86_addresses_as_numbers
    x86_cet
    x86_code_as_data
    x86_data_in_text
    x86_distance_registry
    x86_fall_through
    x86_large_code_model
    x86_late_cfi_and_long_trap
    x86_lazy_plt_with_ifunc
    x86_load_hardening
    x86_lock_prefix
    x86_long_encodings
    x86_own_address
    x86_range_of_labels
    x86_red_zone_and_flags
    x86_runtime_tables
    x86_shared_switch_tables
    x86_short_only_branches
    x86_unwind_at_every_step
}
