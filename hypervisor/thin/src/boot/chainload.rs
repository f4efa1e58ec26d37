//! Starting the root disk's own boot loader, as the firmware would have.

use core::ffi::c_void;
use core::mem::MaybeUninit;
use core::ptr::NonNull;

use lostwax_hal::Attachment;
use uefi::boot::{self, EventType, LoadImageSource, SearchType, Tpl};
use uefi::proto::BootPolicy;
use uefi::proto::device_path::build::{DevicePathBuilder, media::FilePath};
use uefi::proto::device_path::{DevicePath, DevicePathNode, DevicePathNodeEnum};
use uefi::proto::media::fs::SimpleFileSystem;
use uefi::{CStr16, Event, Handle, Status, cstr16};

use super::RootDisk;
use super::pci::peek;
use crate::hypercall::News;

/// The path that firmware tries on a disk for which it has no boot entry (UEFI 2.10, 3.5.1.1).
const LOADER: &CStr16 = cstr16!("\\EFI\\BOOT\\BOOTX64.EFI");

const MAX_PATH_BYTES: usize = 512;

/// Has the hypervisor told when the OS ends the firmware's boot services.
pub fn announce_os() {
    unsafe extern "efiapi" fn notify(_: Event, _: Option<NonNull<c_void>>) {
        News::OsStarted.tell();
    }
    let kind = EventType::SIGNAL_EXIT_BOOT_SERVICES;
    // SAFETY: the callback uses no service, and this image stays loaded until then.
    let event = unsafe { boot::create_event(kind, Tpl::NOTIFY, Some(notify), None) };
    event.expect("the firmware has memory for an event");
}

/// Returns only if no OS starts, and says why.
pub fn start(disk: RootDisk) -> News {
    // It is an error if the drivers had been started already.
    let _ = boot::connect_controller(disk.controller, &[], None, true);
    let volumes = boot::locate_handle_buffer(SearchType::from_proto::<SimpleFileSystem>());
    let mut news = News::NoLoader;
    for &volume in volumes.as_deref().unwrap_or_default() {
        match load(disk, volume).map_err(|error| error.status()) {
            Ok(loader) => {
                let _ = boot::start_image(loader);
                return News::LoaderReturned;
            }
            Err(Status::ACCESS_DENIED | Status::SECURITY_VIOLATION) => news = News::LoaderRefused,
            Err(_) => {}
        }
    }
    news
}

fn load(disk: RootDisk, volume: Handle) -> uefi::Result<Handle> {
    let path = peek::<DevicePath>(volume)?;
    let controller = peek::<DevicePath>(disk.controller)?;
    if !is_on(&path, &controller, disk.attachment) {
        return Err(Status::NOT_FOUND.into());
    }
    let mut buffer = [MaybeUninit::uninit(); MAX_PATH_BYTES];
    let device_path = path
        .node_iter()
        .try_fold(DevicePathBuilder::with_buf(&mut buffer), |built, node| {
            built.push(&node)
        })
        .and_then(|built| built.push(&FilePath { path_name: LOADER }))
        .and_then(DevicePathBuilder::finalize)
        .map_err(|_| Status::BUFFER_TOO_SMALL)?;
    let source = LoadImageSource::FromDevicePath {
        device_path,
        boot_policy: BootPolicy::BootSelection,
    };
    boot::load_image(boot::image_handle(), source)
}

fn is_on(volume: &DevicePath, controller: &DevicePath, attachment: Attachment) -> bool {
    let mut nodes = volume.node_iter();
    let below = controller
        .node_iter()
        .all(|node| nodes.next() == Some(node));
    below && nodes.next().and_then(attachment_of) == Some(attachment)
}

fn attachment_of(node: &DevicePathNode) -> Option<Attachment> {
    Some(match node.as_enum().ok()? {
        DevicePathNodeEnum::MessagingSata(sata) => Attachment::Sata {
            port: sata.hba_port_number().try_into().ok()?,
        },
        DevicePathNodeEnum::MessagingAtapi(ata) => Attachment::Ide {
            channel: ata.primary_secondary().0,
            device: ata.master_slave().0,
        },
        DevicePathNodeEnum::MessagingNvmeNamespace(nvme) => Attachment::Nvme {
            namespace: nvme.namespace_identifier(),
        },
        _ => return None,
    })
}
