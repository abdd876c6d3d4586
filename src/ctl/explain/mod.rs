//! From facts to words: a [`Judge`] makes reports of where claims stand, an [`Item`] says how full one
//! is, and [`render`] lays reports out. It reads nothing.

pub(crate) mod advice;
mod item;
mod judge;
pub(crate) mod leadership;
pub(crate) mod render;
mod report;
#[cfg(test)]
mod tests;
pub(crate) mod warnings;

pub(crate) use item::{Item, NEARLY_FULL, items};
pub(crate) use judge::Judge;
pub(crate) use report::{Advice, Party, Report, State};
