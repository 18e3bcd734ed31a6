//! Parameters. Each is declared once, as a [`Param`]; the environment, the API, `corewire info` and the
//! reference page all come from that declaration.

mod kind;
mod list;

use std::{ffi::OsString, fmt, time::Duration};

pub use kind::Kind;
use kind::{HIDDEN, Hidden, Value};
use list::unquoted;

use crate::{Error, Result, error};

const PREFIX: &str = "COREWIRE_";

/// The declaration of a parameter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Param {
    /// Its environment variable, which starts with `COREWIRE_`.
    pub name: &'static str,
    /// Its type and range.
    pub kind: Kind,
    /// Its default, as a person would type it.
    pub default: &'static str,
    /// What it means.
    pub help: &'static str,
}

impl Param {
    /// Refuses a `value` for a `reason`.
    fn refuse(&self, value: &dyn fmt::Debug, reason: impl fmt::Display) -> Error {
        match self.kind {
            Kind::Secret { .. } => error!(Parameter, "{} is not valid: {reason}", self.name),
            _ => error!(Parameter, "{}={value:?} is not valid: {reason}", self.name),
        }
    }
}

#[derive(Clone, Debug)]
struct Setting {
    param: Param,
    text: String,
    value: Value,
}

impl Setting {
    fn new(param: Param, text: &str) -> Result<Self> {
        let refuse = || param.refuse(&text, format_args!("it accepts {}", param.kind));
        let value = param.kind.parse(unquoted(text)).ok_or_else(refuse)?;
        let text = match &value {
            Value::Words(words) => words.join(","),
            Value::Names(names) => names.clone(),
            Value::Secret(Hidden(secret)) if !secret.is_empty() => HIDDEN.to_owned(),
            _ => unquoted(text).to_owned(),
        };
        Ok(Self { param, text, value })
    }
}

/// A checked value for each declared parameter.
///
/// The typed getters panic on a parameter that was not declared, or is of another kind.
#[derive(Clone, Debug)]
pub struct Config(Vec<Setting>);

impl Config {
    /// The defaults of `params`.
    #[doc(hidden)]
    pub fn new(params: impl IntoIterator<Item = Param>) -> Result<Self> {
        params.into_iter().map(|param| Setting::new(param, param.default)).collect::<Result<_>>().map(Self)
    }

    /// Takes values from environment `variables`; an empty one counts as unset. Returns a warning for each
    /// unknown `COREWIRE_*` name.
    #[doc(hidden)]
    pub fn load(&mut self, variables: impl IntoIterator<Item = (OsString, OsString)>) -> Result<Vec<String>> {
        let mut warnings = Vec::new();
        for (name, text) in variables {
            let is_empty = || text.to_str().is_some_and(|text| unquoted(text).is_empty());
            let Some(name) = name.to_str().filter(|name| name.starts_with(PREFIX) && !is_empty()) else {
                continue;
            };
            match (self.position(name), text.to_str()) {
                (Ok(_), Some(text)) => self.set(name, text)?,
                (Ok(at), None) => return Err(self.0[at].param.refuse(&text, "it is not UTF-8")),
                (Err(unknown), _) => warnings.push(unknown.to_string()),
            }
        }
        Ok(warnings)
    }

    /// Sets one parameter. Its name may be in either case, with or without `COREWIRE_`.
    #[doc(hidden)]
    pub fn set(&mut self, name: &str, text: &str) -> Result<()> {
        let at = self.position(name)?;
        self.0[at] = Setting::new(self.0[at].param, text)?;
        Ok(())
    }

    /// Every parameter, with its [text](Self::text).
    #[doc(hidden)]
    pub fn iter(&self) -> impl Iterator<Item = (&Param, &str)> {
        self.0.iter().map(|setting| (&setting.param, setting.text.as_str()))
    }

    /// The value of a [`Kind::Count`] or a [`Kind::Size`].
    pub fn number(&self, param: &Param) -> usize {
        match self.value(param) {
            Value::Number(number) => usize::try_from(*number).unwrap_or(usize::MAX),
            _ => panic!("{} is not a number", param.name),
        }
    }

    /// The value of a [`Kind::SignedCount`] or a [`Kind::SignedSize`].
    pub fn signed(&self, param: &Param) -> isize {
        match self.value(param) {
            Value::Negative => -1,
            _ => self.number(param).try_into().unwrap_or(isize::MAX),
        }
    }

    /// The value of a [`Kind::Time`].
    pub fn time(&self, param: &Param) -> Duration {
        match self.value(param) {
            Value::Time(time) => *time,
            _ => panic!("{} is not a time", param.name),
        }
    }

    /// The value of a [`Kind::TimeOr`].
    #[doc(hidden)]
    pub fn time_or_word(&self, param: &Param) -> Result<Duration, &'static str> {
        match self.value(param) {
            Value::Words(words) => Err(words[0]),
            _ => Ok(self.time(param)),
        }
    }

    /// The value of a [`Kind::Switch`].
    pub fn is_on(&self, param: &Param) -> bool {
        match self.value(param) {
            Value::Switch(on) => *on,
            _ => panic!("{} is not a switch", param.name),
        }
    }

    /// Whether a [`Kind::Choice`] or a [`Kind::List`] has `word`.
    pub fn has(&self, param: &Param, word: &str) -> bool {
        match self.value(param) {
            Value::Words(words) => words.contains(&word),
            _ => panic!("{} is not a choice", param.name),
        }
    }

    /// The value of a [`Kind::Secret`], if it has one.
    #[doc(hidden)]
    pub fn secret(&self, param: &Param) -> Option<&str> {
        match self.value(param) {
            Value::Secret(Hidden(secret)) => Some(secret.as_str()).filter(|secret| !secret.is_empty()),
            _ => panic!("{} is not a secret", param.name),
        }
    }

    /// The value of any parameter but a secret, without quotes. A choice or a list is as it was parsed, with commas between.
    pub fn text(&self, param: &Param) -> &str {
        &self.setting(param).text
    }

    fn value(&self, param: &Param) -> &Value {
        &self.setting(param).value
    }

    fn setting(&self, param: &Param) -> &Setting {
        let found = self.0.iter().find(|setting| setting.param.name == param.name);
        found.unwrap_or_else(|| panic!("{} is not declared", param.name))
    }

    fn position(&self, name: &str) -> Result<usize> {
        let upper = name.trim().to_ascii_uppercase();
        let full = format!("{PREFIX}{}", upper.trim_start_matches(PREFIX));
        let names = || self.0.iter().map(|setting| setting.param.name);
        names().position(|known| known == full).ok_or_else(|| {
            let nearest = names().min_by_key(|known| strsim::damerau_levenshtein(known, &full));
            error!(Parameter, "{full} is not a parameter; the nearest is {}", nearest.unwrap_or("none"))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const RING: Param =
        Param { name: "COREWIRE_RING", kind: Kind::Size { min: 64, max: 1 << 20 }, default: "1k", help: "" };
    const STATS: Param = Param { name: "COREWIRE_STATS", kind: Kind::Switch, default: "off", help: "" };

    fn load(variables: &[(&str, &str)]) -> Result<(Config, Vec<String>)> {
        let mut config = Config::new([RING, STATS])?;
        let warnings = config.load(variables.iter().map(|&(name, text)| (name.into(), text.into())))?;
        Ok((config, warnings))
    }

    #[test]
    fn the_environment_beats_the_default_and_the_api_beats_both() {
        let (mut config, warnings) =
            load(&[("COREWIRE_RING", "2k"), ("COREWIRE_STATS", ""), ("HOME", "/")]).unwrap();
        assert_eq!((config.number(&RING), config.is_on(&STATS), warnings.len()), (2048, false, 0));
        config.set("ring", "4 KiB").unwrap();
        assert_eq!(config.number(&RING), 4096);
    }

    #[test]
    fn a_bad_value_names_the_variable_and_what_it_accepts() {
        let error = load(&[("COREWIRE_RING", "2M")]).unwrap_err();
        assert_eq!(
            error.to_string(),
            "COREWIRE_RING=\"2M\" is not valid: it accepts a size from 64 B to 1 MiB"
        );
    }

    #[test]
    fn a_secret_is_never_shown_and_a_short_one_is_refused() {
        const SECRET: Param =
            Param { name: "COREWIRE_SECRET", kind: Kind::Secret { min: 8 }, default: "", help: "" };
        let mut config = Config::new([SECRET]).unwrap();
        assert_eq!(config.secret(&SECRET), None);
        let refusal = config.set("secret", "sésame!").unwrap_err().to_string();
        assert_eq!(refusal, "COREWIRE_SECRET is not valid: it accepts text of at least 8 characters");
        config.set("secret", " 'open sesame' ").unwrap();
        assert_eq!((config.secret(&SECRET), config.text(&SECRET)), (Some("open sesame"), HIDDEN));
        assert!(!format!("{config:?}").contains("sesame"));
    }

    #[test]
    fn an_unknown_name_gets_the_nearest() {
        let (_, warnings) = load(&[("COREWIRE_STAST", "1")]).unwrap();
        assert_eq!(warnings, ["COREWIRE_STAST is not a parameter; the nearest is COREWIRE_STATS"]);
    }
}
