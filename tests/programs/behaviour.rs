//! Each case must behave the same when instrumented, when optimized, and with all its blocks reversed.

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
    backtrace_and_longjmp
    cfi_remember_at_entry
    cfi_restore_without_remember
    cold_landing_pads
    cold_switch_arms
    computed_goto
    constructor_before_entry
    exit_status
    forks
    function_identity
    ifunc_resolvers
    label_differences
    layout
    library_exceptions
    mixed
    plain
    rust_library
    rust_panics
    static_glibc
    switch_without_default
    threads
    x86_data_in_text
    x86_fall_through
    x86_lazy_plt_with_ifunc
    x86_own_address
    x86_red_zone_and_flags
    x86_shared_switch_tables
    x86_short_only_branches
    x86_unwind_at_every_step
}
