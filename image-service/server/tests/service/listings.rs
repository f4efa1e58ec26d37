//! Lists of a store in which some records cannot be read.

use std::fs;

use serde_json::Value;

use crate::disks::bootable;
use crate::harness::{Service, command};
use crate::instance::checkpoint;
use crate::residents::put_to_sleep;

#[test]
fn a_list_names_the_records_that_cannot_be_read_and_has_the_others() {
    let service = Service::with_image();
    let (resident, mut node) = put_to_sleep(&service);
    checkpoint(&service, &resident, &mut node, "sound");
    let lists = [
        ("images", Some("list")),
        ("checkpoints", Some("checkpoints")),
        ("deployments", Some("deployments")),
        ("transfers", None),
    ];
    for (kind, subcommand) in lists {
        let path = format!("/v1/{kind}");
        assert_eq!(service.get(&path).get("damaged"), None);
        let keys = ["1", "2"].map(|digit| format!("{kind}/{}", digit.repeat(32)));
        for (key, text) in keys.iter().zip(["{", r#"{"version":9}"#]) {
            fs::write(service.store().join(key), text).unwrap();
        }
        let mut answers = vec![service.get(&path)];
        if let Some(subcommand) = subcommand {
            let mut list = command(service.folder.path());
            let output = list.args([subcommand, "--json"]).output().unwrap();
            let warnings = String::from_utf8_lossy(&output.stderr);
            assert!(output.status.success(), "{warnings}");
            assert!(keys.iter().all(|key| warnings.contains(key)), "{warnings}");
            answers.push(serde_json::from_slice::<Value>(&output.stdout).unwrap());
        }
        for answer in answers {
            assert_eq!(answer[kind].as_array().unwrap().len(), 1, "{answer}");
            let damaged = answer["damaged"].as_array().unwrap();
            assert!(damaged.iter().map(|it| &it["key"]).eq(&keys), "{answer}");
        }
    }
}

#[test]
fn the_damaged_record_of_an_import_holds_up_neither_a_list_nor_its_name() {
    let service = Service::with_image();
    let damage = || fs::write(service.store().join("imports/other"), "{").unwrap();
    damage();
    assert_eq!(service.get("/v1/images")["images"][0]["name"], "disk");
    damage();
    service
        .send("PUT", "/v1/images/other", &bootable())
        .json(201);
}
