//! The code that rbolt puts into programs. It is compiled beforehand, from the `runtime` folder at the top of the
//! repository, to one small ELF image for each target.

mod counting;
pub mod huge_heap;
pub mod hugify;

pub use counting::Runtime;
