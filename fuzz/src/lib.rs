//! What the fuzz targets share: a reader that turns any bytes into choices, and memory that shows a stray write.

mod guarded;
mod input;

pub use guarded::{GUARD, Guarded, aligned, bytes_of};
pub use input::Input;

/// Gives the words of a key the checksum that fits them.
pub fn seal_key([fields @ .., checksum]: &mut [u64; corewire::Key::SIZE / 8]) {
    *checksum = fields.iter().fold(0, |sum, word| word.wrapping_add(sum));
}
