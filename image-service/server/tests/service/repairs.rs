//! Repairing an image by `POST /v1/images`.

use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::api::settled;
use crate::cli::succeeds;
use crate::disks::{bootable, noise};
use crate::harness::Service;
use crate::origin::Origin;

const IMAGES: &str = "/v1/images";

/// With the request that imported the image.
fn imported() -> (Service, Origin, Value) {
    let (service, origin) = (Service::start(), Origin::start());
    let request = json!({"name": "disk", "source": origin.url});
    fetch(&service, &origin, &request, &bootable());
    (service, origin, request)
}

#[track_caller]
fn fetch(service: &Service, origin: &Origin, request: &Value, file: &[u8]) -> Value {
    assert_eq!(
        service.post(IMAGES, request).json(202)["state"],
        "importing"
    );
    assert_eq!(service.get("/v1/images/disk")["state"], "importing");
    origin.serve(file);
    let image = settled(service, "disk");
    assert_eq!(image["state"], "ready", "{image}");
    image
}

/// The one with the partition table.
fn first_chunk(service: &Service) -> PathBuf {
    let hash = blake3::hash(&bootable()[..lostwax_wire::CHUNK_BYTES]).to_hex();
    service
        .store()
        .join(format!("chunks/{}/{hash}", &hash[..2]))
}

#[test]
fn a_repair_that_is_asked_for_takes_the_same_content_and_tells_of_any_other() {
    let (service, origin, request) = imported();
    fs::write(first_chunk(&service), "rot").unwrap();
    service.post(IMAGES, &request).json(200);

    let repair = json!({"name": "disk", "source": origin.url.clone() + "?mirror", "repair": true});
    let image = fetch(&service, &origin, &repair, &noise("other", 8192));
    assert!(
        image["error"].to_string().contains("repair failed"),
        "{image}"
    );

    let image = fetch(&service, &origin, &repair, &bootable());
    assert!(image["error"].is_null(), "{image}");
    succeeds(service.folder.path(), "verify");
}

#[test]
fn damage_that_the_service_has_met_is_repaired_by_the_same_request_again() {
    let (mut service, origin, request) = imported();
    let manifests = fs::read_dir(service.store().join("manifests"));
    let manifest = manifests.unwrap().next().unwrap().unwrap().path();
    for object in [first_chunk(&service), manifest] {
        fs::write(object, "rot").unwrap();
        // So that nothing is cached.
        service = service.restart("TERM");
        let deployment = json!({"image": "disk", "node": "a"});
        service
            .post("/v1/deployments", &deployment)
            .refuses(500, "damaged");

        fetch(&service, &origin, &request, &bootable());
        succeeds(service.folder.path(), "verify");
        service.post(IMAGES, &request).json(200);
    }
}

#[test]
fn a_damaged_record_is_replaced_only_on_request() {
    let (service, origin, mut request) = imported();
    fs::write(service.store().join("images/disk"), "rot").unwrap();
    let service = service.restart("TERM");
    service.post(IMAGES, &request).refuses(500, "damaged");

    request["repair"] = true.into();
    fetch(&service, &origin, &request, &bootable());
    succeeds(service.folder.path(), "verify");
}

#[test]
fn a_repairs_failure_goes_with_its_image() {
    let (service, origin, mut request) = imported();
    request["repair"] = true.into();
    fetch(&service, &origin, &request, &noise("other", 8192));
    succeeds(service.folder.path(), "remove disk");
    assert_eq!(service.get(IMAGES)["images"], json!([]));
}
