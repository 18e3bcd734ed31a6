//! Addresses and notes, which come from outside and may be anything.

use corewire_btl::{ErrorKind, Identity};
use zerocopy::IntoBytes;

use crate::{
    layout::VERSION,
    names::Home,
    note::{Hello, Note, address, parse_address},
};

const FROM: Identity = Identity([1; 16]);
const TO: Identity = Identity([2; 16]);
const HELLO: Hello = Hello { size: 8192, channel: 4096, cookie: 5, user_namespace: 6, button: 7, backing: 1 };

fn assert_refused(address: &[u8], reason: &str) {
    let error = parse_address(address).unwrap_err();
    assert!(error.kind() == ErrorKind::Address && error.to_string().contains(reason), "{error:?}");
}

#[test]
fn an_address_gives_its_home() {
    for home in [Home::default(), Home::here()] {
        assert_eq!(parse_address(&address(home)).unwrap(), home);
    }
}

#[test]
fn an_address_that_is_cut_or_padded_is_corrupt() {
    let sound = address(Home::here());
    (0..sound.len()).for_each(|len| assert_refused(&sound[..len], "corrupt"));
    assert_refused(&[&sound[..], &[0]].concat(), "corrupt");
}

#[test]
fn an_address_of_another_version_names_both_versions() {
    let other = VERSION + 1;
    assert_refused(other.as_bytes(), &format!("the peer has version {other}"));
    assert_refused([other, 1].as_bytes(), &format!("this library has {VERSION}"));
}

#[test]
fn notes_arrive_as_they_were_sent() {
    let relay = |note: Note| Note::decode(&note.encode(FROM, TO), TO);
    let hello = relay(Note::Hello(HELLO));
    assert!(matches!(hello, Some((FROM, Note::Hello(hello))) if hello.as_bytes() == HELLO.as_bytes()));
    assert!(matches!(relay(Note::Refusal("no".into())), Some((FROM, Note::Refusal(why))) if why == "no"));
}

#[test]
fn a_hello_that_is_cut_or_padded_is_no_note() {
    let sound = Note::Hello(HELLO).encode(FROM, TO);
    assert!((0..sound.len()).all(|len| Note::decode(&sound[..len], TO).is_none()));
    assert!(Note::decode(&[&sound[..], &[0]].concat(), TO).is_none());
}

#[test]
fn a_note_of_another_kind_version_or_addressee_is_ignored() {
    let (kind, version, addressee) = (0..4, 4..8, 24..40);
    for index in kind.chain(version).chain(addressee) {
        let mut datagram = Note::Hello(HELLO).encode(FROM, TO);
        datagram[index] ^= 1;
        assert!(Note::decode(&datagram, TO).is_none(), "with byte {index} changed");
    }
}
