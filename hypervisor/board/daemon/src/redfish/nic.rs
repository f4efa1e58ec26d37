//! A slot's one EthernetInterface.

use lostwax_wire::MacAddress;
use serde_json::{Value, json};

use super::body::Fields;
use super::{Call, Fault, Outcome, systems};
use crate::config::parse_mac;
use crate::slot::{Slot, View};

pub const ID: &str = "nic";

pub fn all(slot: &Slot) -> String {
    format!("{}/EthernetInterfaces", systems::path(slot))
}

pub fn document(slot: &Slot, view: &View) -> Value {
    let socket = slot
        .config
        .vhost_user
        .as_ref()
        .and_then(|path| path.file_stem()?.to_str());
    json!({
        "@odata.id": format!("{}/{ID}", all(slot)),
        "@odata.type": "#EthernetInterface.v1_4_0.EthernetInterface",
        "Id": ID,
        "Name": "virtio-net",
        "MACAddress": MacAddress(view.mac).to_string(),
        "PermanentMACAddress": MacAddress(slot.config.mac).to_string(),
        "LinkStatus": if view.has_link { "LinkUp" } else { "NoLink" },
        "Status": {"State": "Enabled", "Health": "OK"},
        "Oem": {"Lostwax": {"SwitchPort": slot.config.tap.as_deref().or(socket)}},
    })
}

pub fn patch(call: &Call, slot: &Slot) -> Outcome {
    let mut fields = Fields::of(&call.body);
    let mac = fields
        .take::<String>("/MACAddress")?
        .as_deref()
        .map(parse_mac)
        .transpose();
    let mac = mac.map_err(|cause| Fault::bad("PropertyValueFormatError", cause))?;
    slot.act(|guest| {
        fields.patch(call, &document(slot, &guest.view()), || {
            mac.into_iter().try_for_each(|mac| guest.set_mac(mac))?;
            Ok(document(slot, &guest.view()))
        })
    })
}
