use std::fs;

use serde_json::{Value, json};

use crate::server::*;

fn sign(server: &Server, key: &str, model: &str, version: &str, code: &[u8]) -> Vec<u8> {
    fs::write(server.path("code"), code).unwrap();
    let line = format!("sign-firmware --key {key} --firmware-version {version} code image --model");
    assert!(
        command(server.folder.path(), &line)
            .arg(model)
            .status()
            .unwrap()
            .success()
    );
    let image = fs::read(server.path("image")).unwrap();
    fs::remove_file(server.path("image")).unwrap();
    image
}

#[track_caller]
fn upload(server: &Server, image: &[u8], targets: &[String], status: u16) -> Value {
    let part =
        |name| format!("\r\n--cut\r\nContent-Disposition: form-data; name=\"{name}\"\r\n\r\n");
    let head = format!(
        "{}{}{}",
        part("UpdateParameters"),
        json!({"Targets": targets}),
        part("UpdateFile")
    );
    let request = server.request("POST", "/redfish/v1/UpdateService/upload");
    let request = request.header("content-type", "multipart/form-data; boundary=cut");
    answer(
        request.body([head.as_bytes(), image, b"\r\n--cut--\r\n"].concat()),
        status,
    )
}

#[test]
fn only_signed_firmware_of_no_lower_version_is_flashed() {
    let server = Server::new(2, "");
    let image = |version, byte| {
        sign(
            &server,
            "vendor",
            "Test board",
            version,
            &[byte; FLASH_BYTES],
        )
    };
    let flash = |slot: usize| {
        server.boards[slot]
            .lock()
            .unwrap()
            .firmware
            .1
            .first()
            .copied()
    };
    upload(&server, &image("1.10.0", 1), &[system(1)], 204);
    assert_eq!([flash(0), flash(1)], [None, Some(1)]);
    assert_eq!(
        server.get("/redfish/v1/UpdateService/FirmwareInventory/b1")["Version"],
        "1.10.0"
    );

    openssl(
        server.folder.path(),
        "genpkey -algorithm ed25519 -out stranger",
    );
    let changed = |at: usize| {
        let mut image = image("1.9.0", 2);
        image[at] ^= 0x40;
        image
    };
    for (image, words) in [
        (
            image("1.9.0", 2),
            "b1: the image is version 1.9.0, and the board has 1.10.0",
        ),
        (changed(12), "no key"),
        (changed(100), "no key"),
        (vec![2; FLASH_BYTES], "no signed firmware"),
        (Vec::new(), "no signed firmware"),
        (
            sign(
                &server,
                "stranger",
                "Test board",
                "2.0.0",
                &[2; FLASH_BYTES],
            ),
            "no key",
        ),
        (
            sign(&server, "vendor", "Other board", "2.0.0", &[2; FLASH_BYTES]),
            "no board here",
        ),
        (
            sign(&server, "vendor", "Test board", "2.0.0", &[2; 100]),
            "100 bytes",
        ),
    ] {
        says(upload(&server, &image, &[], 400), words);
    }
    assert_eq!([flash(0), flash(1)], [None, Some(1)]);
    upload(&server, &image("2.0.0", 3), &[], 204);
    assert_eq!([flash(0), flash(1)], [Some(3); 2]);
}
