//! `corewire info`.

use std::{fs, process::Command};

use serde_json::{Value, json};

use crate::harness::{Run, artifact, command, corewire, source};

fn parse(info: &mut Command) -> Value {
    serde_json::from_str(&info.succeed().stdout).unwrap()
}

fn entry<'a>(report: &'a Value, section: &str, name: &str) -> &'a Value {
    report[section].as_array().unwrap().iter().find(|entry| entry["name"] == name).unwrap()
}

#[test]
fn json_has_the_transports_the_limits_and_each_parameter_in_force() {
    let report = parse(corewire(&["info", "--json"]).env("COREWIRE_BACKLOG", "2m"));
    assert_eq!(entry(&report, "transports", "self")["usable"], true);
    assert_eq!(entry(&report, "transports", "shm")["usable"], true);
    assert!(!entry(&report, "transports", "shm")["reason"].to_string().contains("not answered"));
    assert_eq!(entry(&report, "limits", "small")["value"], corewire::limits::SMALL);
    assert_eq!(entry(&report, "limits", "operations")["value"], corewire::limits::OPERATIONS);
    let options = corewire::Options::new().unwrap();
    let (backlog, _) = options.params().find(|(param, _)| param.name == "COREWIRE_BACKLOG").unwrap();
    let expected = json!({
        "name": backlog.name,
        "value": "2m",
        "default": backlog.default,
        "accepts": backlog.kind.to_string(),
        "meaning": backlog.help,
    });
    assert_eq!(*entry(&report, "parameters", backlog.name), expected);
}

#[test]
fn text_lists_every_parameter() {
    let text = corewire(&["info"]).succeed().stdout;
    for (param, _) in corewire::Options::new().unwrap().params() {
        assert!(text.contains(&format!("  {} = ", param.name)), "{} is missing:\n{text}", param.name);
    }
}

#[test]
fn a_transport_that_is_left_out_is_unusable_and_says_why() {
    let report = parse(corewire(&["info", "--json"]).env("COREWIRE_TRANSPORTS", "SELF"));
    let expected = json!({ "name": "shm", "usable": false, "reason": "COREWIRE_TRANSPORTS leaves it out" });
    assert_eq!(*entry(&report, "transports", "shm"), expected);
    assert_eq!(entry(&report, "transports", "self")["usable"], true);
}

/// `corewire info ARGUMENTS` on a test host, whose interfaces are known.
fn on_host(arguments: &[&str]) -> Command {
    let (hosts, mut info) = (source("scripts/hosts"), command(source("scripts/hosts")));
    info.arg("1").arg(hosts).args(["on", "host0"]).arg(artifact("corewire")).arg("info").args(arguments);
    info
}

#[test]
fn a_network_lists_its_devices_and_says_why_one_is_not_used() {
    let report = parse(on_host(&["--json"]).env("COREWIRE_INTERFACES", "eth0"));
    let tcp = entry(&report, "transports", "tcp");
    assert_eq!((&tcp["usable"], &tcp["passed_over"]), (&json!(true), &Value::Null), "{tcp}");
    assert!(entry(tcp, "devices", "eth0")["unused"].is_null(), "{tcp}");
    assert!(entry(tcp, "devices", "lo")["unused"].to_string().contains("COREWIRE_INTERFACES"), "{tcp}");
}

#[test]
fn a_list_is_read_as_people_type_it_and_shown_as_it_was_parsed() {
    for (transports, parsed, interfaces, as_parsed) in [
        ("'SHM; tcp'", "shm,tcp", "\"eth0\";\"10.9.0.0/16\"", "eth0,10.9.0.0/16"),
        ("\"^ofi,verbs;datagram\"", "self,shm,tcp", "'^lo, ^docker0'", "^lo,docker0"),
    ] {
        let variables = [("COREWIRE_TRANSPORTS", transports), ("COREWIRE_INTERFACES", interfaces)];
        let report = parse(
            on_host(&["--json"])
                .envs(variables)
                .envs([("COREWIRE_SPIN", "'1 ms'"), ("COREWIRE_LOG", "\"\"")]),
        );
        let value = |name| &entry(&report, "parameters", name)["value"];
        let names = ["COREWIRE_TRANSPORTS", "COREWIRE_INTERFACES", "COREWIRE_SPIN", "COREWIRE_LOG"];
        assert_eq!(names.map(value), [parsed, as_parsed, "1 ms", "off"]);
        let tcp = entry(&report, "transports", "tcp");
        assert!(tcp["usable"] == true && entry(tcp, "devices", "eth0")["unused"].is_null(), "{tcp}");
        assert!(entry(tcp, "devices", "lo")["unused"].to_string().contains("COREWIRE_INTERFACES"), "{tcp}");
        assert_eq!(entry(&report, "transports", "ofi")["reason"], "COREWIRE_TRANSPORTS leaves it out");
    }
    corewire(&["info"]).env("COREWIRE_INTERFACES", "eth0,^lo").fail(1, "or ^ and those to leave out");
}

#[test]
fn libfabric_without_hardware_is_usable_but_not_preferred() {
    let text = on_host(&[]).succeed().stdout;
    let ofi = text.split_once("  ofi       usable ").unwrap_or_else(|| panic!("{text}")).1;
    assert!(
        ofi.lines().nth(1).unwrap().contains("Not preferred: this host has no hardware for it"),
        "{text}"
    );
}

#[test]
fn a_missing_libfabric_is_named() {
    let report = parse(on_host(&["--json"]).env("COREWIRE_OFI_LIBRARY", "/no/libfabric.so"));
    let ofi = entry(&report, "transports", "ofi");
    assert!(ofi["usable"] == false && ofi["reason"].to_string().contains("/no/libfabric.so"), "{ofi}");
    assert_eq!(entry(&report, "transports", "tcp")["usable"], true);
}

#[test]
fn the_memory_monitor_is_the_one_that_was_asked_for() {
    for monitor in ["external", "none"] {
        let report = parse(on_host(&["--json"]).env("COREWIRE_MEMORY_MONITOR", monitor));
        assert!(report["memory_monitor"].as_str().unwrap().starts_with(monitor), "{report}");
    }
}

#[test]
fn a_bad_value_is_an_error_that_names_the_variable() {
    corewire(&["info"])
        .env("COREWIRE_SPIN", "fast")
        .fail(1, "COREWIRE_SPIN=\"fast\" is not valid: it accepts");
}

#[test]
fn the_reference_page_is_current() {
    let generated = corewire(&["info", "--markdown"]).succeed().stdout;
    let committed = fs::read_to_string(source("docs/parameters.md")).unwrap();
    assert!(committed == generated, "docs/parameters.md is stale: run `make parameters`");
}
