//! Kubernetes objects as users write them.
//!
//! A [`Source`] is split into documents, and each document becomes one or more [`Object`]s. An object is untyped
//! JSON, so unknown fields survive, and can name the [`Place`] of any of its values for a [`Diagnostic`].

pub mod annotations;
mod decode;
mod diagnostic;
mod digest;
mod field_path;
mod image;
pub mod kinds;
pub mod labels;
pub mod network;
mod object;
pub mod pod;
mod quantity;
mod read;
mod redact;
mod source;
mod value;
pub mod yaml;

pub use decode::decode;
pub use diagnostic::{Diagnostic, closest};
pub use digest::Digest;
pub use field_path::{FieldPath, Step};
pub use image::Image;
pub use object::{GroupKind, Object, ObjectId, controller, find_duplicates, is_path_segment};
pub use quantity::Quantity;
pub use read::{read_edited_objects, read_objects};
pub use redact::{MASK, MIN_MASKED_BYTES, Redactor};
pub use source::{Excerpt, MAX_SOURCE_BYTES, Origin, Place, Source};
pub use value::ValueExt;
