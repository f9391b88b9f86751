//! Layouts that cross the kernel boundary, and the arithmetic that both sides must agree on.

#![cfg_attr(not(test), no_std)]

mod config;
mod heap;
mod record;
mod scope;
mod script;
mod signal;
mod tally;
mod trace;
mod traffic;

pub use config::*;
pub use heap::*;
pub use record::*;
pub use scope::*;
pub use script::*;
pub use signal::*;
pub use tally::*;
pub use trace::*;
pub use traffic::*;

/// Declares a struct with a C layout, no padding, and no invalid bit patterns.
macro_rules! layout {
    ($($(#[$attribute:meta])* pub struct $name:ident { $($fields:tt)* })*) => {$(
        $(#[$attribute])*
        #[repr(C)]
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, bytemuck::Pod, bytemuck::Zeroable)]
        pub struct $name { $($fields)* }

        impl $name {
            // SAFETY: the type is `Zeroable`.
            pub const ZERO: Self = unsafe { core::mem::zeroed() };
        }
    )*};
}
pub(crate) use layout;
