//! The UpdateService: signed firmware for boards, pushed as multipart.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::multipart::MultipartError;
use axum::extract::{FromRequest, Multipart, Request};
use serde_json::{Value, json};

use super::body::{self, Fields};
use super::root::link;
use super::{Fault, Outcome, PATIENCE, Service, blocking, done, systems};
use crate::Error;
use crate::firmware::MAX_IMAGE_BYTES;
use crate::slot::Slot;

pub const SERVICE: &str = "/redfish/v1/UpdateService";
pub const INVENTORY: &str = "/redfish/v1/UpdateService/FirmwareInventory";

pub fn service() -> Value {
    json!({
        "@odata.id": SERVICE,
        "@odata.type": "#UpdateService.v1_6_0.UpdateService",
        "Id": "UpdateService",
        "Name": "Firmware of the boards",
        "ServiceEnabled": true,
        "MaxImageSizeBytes": MAX_IMAGE_BYTES,
        "MultipartHttpPushUri": format!("{SERVICE}/upload"),
        "FirmwareInventory": link(INVENTORY),
    })
}

pub fn firmware(slot: &Slot) -> Value {
    let (name, version) = (
        &slot.config.name,
        slot.view().hardware.firmware.map(|it| it.to_string()),
    );
    json!({
        "@odata.id": format!("{INVENTORY}/{name}"),
        "@odata.type": "#SoftwareInventory.v1_2_0.SoftwareInventory",
        "Id": name,
        "Name": format!("UEFI of {name}"),
        "Version": version,
        "LowestSupportedVersion": version,
        "Updateable": true,
        "RelatedItem": [link(systems::path(slot))],
    })
}

pub async fn upload(service: Arc<Service>, request: Request) -> Outcome {
    let parts = tokio::time::timeout(PATIENCE, parts(request)).await;
    let (parameters, file) = parts.map_err(|_| body::too_slow())??;
    let mut fields = Fields::of(&parameters);
    let targets = fields.take::<Vec<String>>("/Targets")?.unwrap_or_default();
    fields.take::<Value>("/Oem")?;
    fields.take::<ApplyTime>("/@Redfish.OperationApplyTime")?;
    fields.finish()?;
    blocking(move || update(&service, &targets, &file)).await
}

/// Both are the same: the flash is written at once, and runs from the next power-on.
#[derive(serde::Deserialize)]
enum ApplyTime {
    Immediate,
    OnReset,
}

async fn parts(request: Request) -> Outcome<(Value, Bytes)> {
    let form = "send multipart/form-data, with the parts UpdateParameters and UpdateFile";
    let malformed = || Fault::bad("MissingOrMalformedPart", form);
    let broken = |error: MultipartError| {
        Fault::general(
            error.status(),
            format!(
                "{}; an image has at most {MAX_IMAGE_BYTES} bytes",
                error.body_text()
            ),
        )
    };
    let mut multipart = Multipart::from_request(request, &())
        .await
        .map_err(|_| malformed())?;
    let (mut parameters, mut file) = (json!({}), None);
    while let Some(part) = multipart.next_field().await.map_err(broken)? {
        match part.name() {
            Some("UpdateParameters") => {
                parameters = body::parse(&part.bytes().await.map_err(broken)?)?
            }
            Some("UpdateFile") => file = Some(part.bytes().await.map_err(broken)?),
            _ => return Err(malformed()),
        }
    }
    Ok((parameters, file.ok_or_else(malformed)?))
}

/// With no targets, it is for every board of the image's model. If one would refuse, none gets it.
fn update(service: &Service, targets: &[String], file: &[u8]) -> Outcome {
    let (base, image) = (&service.base, service.secrets().firmware_keys.verify(file)?);
    let find = |target: &String| {
        let (collection, name) = target
            .trim_end_matches('/')
            .rsplit_once('/')
            .unwrap_or_default();
        let slot = base
            .slot(name)
            .filter(|_| [INVENTORY, systems::ALL].contains(&collection));
        slot.ok_or_else(|| {
            Fault::bad(
                "PropertyValueIncorrect",
                format!("the target {target} is no board"),
            )
        })
    };
    let slots: Vec<_> = match targets {
        [] => base
            .slots
            .iter()
            .filter(|it| it.view().hardware.model == image.model)
            .collect(),
        _ => targets.iter().map(find).collect::<Outcome<_>>()?,
    };
    if slots.is_empty() {
        return Err(Error::Invalid(format!(
            "the image is for {:?}, and no board here is one",
            image.model
        ))
        .into());
    }
    for slot in &slots {
        slot.act(|guest| guest.check_firmware(&image))
            .map_err(|error| match error {
                Error::Invalid(cause) => Error::Invalid(format!("{}: {cause}", slot.config.name)),
                other => other,
            })?;
    }
    slots
        .iter()
        .try_for_each(|slot| slot.act(|guest| guest.flash(&image)))?;
    Ok(done())
}
