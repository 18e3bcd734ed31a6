//! What a rank's file holds.
//!
//! ```text
//! "cwj1" | job size: u32 | token: u128 | view: u128 | for each gather so far: length: u32 | bytes
//! ```

const MAGIC: &[u8] = b"cwj1";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Card {
    pub size: u32,
    /// Random, and new for each join.
    pub token: u128,
    /// The exclusive or of every rank's token as the writer has read them, or 0 until it has.
    pub view: u128,
    pub shown: Vec<Vec<u8>>,
}

impl Card {
    pub fn encode(&self) -> Vec<u8> {
        let mut bytes =
            [MAGIC, &self.size.to_le_bytes(), &self.token.to_le_bytes(), &self.view.to_le_bytes()].concat();
        for shown in &self.shown {
            bytes.extend((shown.len() as u32).to_le_bytes());
            bytes.extend(shown);
        }
        bytes
    }

    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let mut rest = bytes.strip_prefix(MAGIC)?;
        let size = u32::from_le_bytes(take(&mut rest)?);
        let (token, view) = (u128::from_le_bytes(take(&mut rest)?), u128::from_le_bytes(take(&mut rest)?));
        let mut shown = Vec::new();
        while shown.is_empty() || !rest.is_empty() {
            let len = u32::from_le_bytes(take(&mut rest)?);
            shown.push(rest.split_off(..len as usize)?.to_vec());
        }
        Some(Self { size, token, view, shown })
    }
}

fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    bytes.split_off(..N)?.try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_card_survives_the_round_trip_and_no_truncation_passes_for_it() {
        let card = Card { size: 3, token: 5, view: 7, shown: vec![b"first".to_vec(), b"second".to_vec()] };
        let bytes = card.encode();
        assert_eq!(Card::parse(&bytes).as_ref(), Some(&card));
        for shorter in (0..bytes.len()).filter_map(|len| Card::parse(&bytes[..len])) {
            assert_eq!(shorter.shown, card.shown[..1]);
        }
    }
}
