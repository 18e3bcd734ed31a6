//! What a network transport finds on this host. The field names are those of the JSON form.

use corewire::raw::Survey;
use serde::Serialize;

#[derive(Serialize)]
pub struct Network {
    /// Why a context with these parameters would not even open it.
    pub passed_over: Option<String>,
    pub devices: Vec<Device>,
}

/// An interface, a port or a provider.
#[derive(Serialize)]
pub struct Device {
    pub name: String,
    pub detail: String,
    /// Why it is not used, if it is not.
    pub unused: Option<String>,
}

impl Network {
    /// A survey that failed lists nothing. The transport then does not open either, and that error is shown.
    pub fn new(survey: &Survey) -> Self {
        let devices = survey.sightings.iter().flatten().cloned();
        Self {
            passed_over: survey.wanted.as_ref().err().map(ToString::to_string),
            devices: devices
                .map(|seen| Device { name: seen.name, detail: seen.detail, unused: seen.unused })
                .collect(),
        }
    }
}
