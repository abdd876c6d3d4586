//! From facts to words: a [`Judge`] makes reports of where claims stand, an [`Item`] says how full one
//! is, and [`render`] lays reports out. It reads nothing.

pub mod advice;
mod item;
mod judge;
pub mod leadership;
pub mod render;
mod report;
#[cfg(test)]
mod tests;
pub mod warnings;

pub use item::{Item, NEARLY_FULL, items};
pub use judge::Judge;
pub use report::{Advice, Party, Report, State};
