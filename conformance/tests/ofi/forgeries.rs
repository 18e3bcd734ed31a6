//! Keys that were altered so as to get round the grants, which a deregistration waits for.

use corewire::{ErrorKind, Key};
use corewire_conformance::{
    Outcome, Seat,
    one_sided::{Arena, check_bytes},
};

/// The word of a key that has the owner's number for the region.
const NUMBER: usize = 9;

pub fn one_region_s_grant_opens_no_other(seat: &Seat<'_>) -> Outcome {
    let arena: Arena = Arena::join(seat)?;
    let regions = [arena.share(&[0; 8])?, arena.share(&[0; 8])?];
    let [mut words, other] = regions.each_ref().map(|regions| {
        Vec::from_iter(regions.at(0).key.as_bytes().as_chunks().0.iter().copied().map(u64::from_le_bytes))
    });
    assert_eq!((other[NUMBER] as u32).wrapping_sub(words[NUMBER] as u32), 1, "keys have a new layout");
    words[NUMBER] = other[NUMBER];
    let (checksum, fields) = words.split_last_mut().ok_or("a key is empty")?;
    *checksum = fields.iter().fold(0, |sum, word| word.wrapping_add(sum));
    let key = Key::from_bytes(&Vec::from_iter(words.into_iter().flat_map(u64::to_le_bytes)))?;

    let put = arena.put_and_wait(&[1; 8], key.at(seat.partner(), 0)).and_then(|()| arena.flush(None));
    assert_eq!(put.map_err(|error| error.kind()), Err(ErrorKind::Access));
    arena.sync()?;
    regions.iter().for_each(|regions| check_bytes(&regions.own, 0, &[0; 8]));
    arena.finish()
}
