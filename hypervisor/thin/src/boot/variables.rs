//! Finding the instance's UEFI variables among the machine's, and storing those of one that comes.

use alloc::vec;
use alloc::vec::Vec;

use lostwax_migrate::{MAX_VARIABLE_BYTES, Variable, Variables};
use uefi::runtime::{self, VariableAttributes, VariableVendor};
use uefi::{CStr16, Guid, cstr16};

use super::error::{BootError, Doing};
use super::memo::{ATTRIBUTES, VENDOR};

/// The fingerprints of the variables that were there before the instance.
const MACHINES: &CStr16 = cstr16!("LostwaxMachineVariables");
const MAX_NAME_UNITS: usize = 1024;
const MAX_VARIABLES: usize = 4096;

/// From now on, all that the firmware has counts as the machine's own.
pub fn forget_instance() {
    // It is an error to have none.
    let _ = runtime::delete_variable(MACHINES, &VENDOR);
}

pub fn read() -> Variables {
    let mut variables = Variables::new(machines().unwrap_or_else(|| keep_machines(&[])));
    each(|variable| variables.set(variable, false));
    variables
}

pub fn store(arriving: &[Variable]) -> Result<Variables, BootError> {
    let mut variables = Variables::new(keep_machines(arriving));
    for variable in arriving.iter().filter(|it| it.can_move() && !is_ours(it)) {
        let Ok(name) = CStr16::from_u16_with_nul(&variable.name) else {
            continue;
        };
        let vendor = VariableVendor(Guid::from_bytes(variable.vendor));
        // One of that name may have other attributes. It is an error to have none.
        let _ = runtime::delete_variable(name, &vendor);
        let attributes = VariableAttributes::from_bits_retain(variable.attributes);
        runtime::set_variable(name, &vendor, attributes, &variable.data)
            .doing("store the instance's UEFI variables")?;
        variables.set(variable.clone(), true);
    }
    Ok(variables)
}

fn is_ours(variable: &Variable) -> bool {
    variable.vendor == VENDOR.0.to_bytes()
}

fn machines() -> Option<Vec<u32>> {
    let mut buffer = vec![0; MAX_VARIABLES * size_of::<u32>()];
    let (bytes, _) = runtime::get_variable(MACHINES, &VENDOR, &mut buffer).ok()?;
    Some(
        bytes
            .as_chunks()
            .0
            .iter()
            .copied()
            .map(u32::from_le_bytes)
            .collect(),
    )
}

fn keep_machines(except: &[Variable]) -> Vec<u32> {
    // An empty variable cannot be stored.
    let mut fingerprints = vec![0];
    each(|variable| fingerprints.push(variable.fingerprint()));
    fingerprints.retain(|&it| except.iter().all(|other| other.fingerprint() != it));
    let bytes: Vec<_> = fingerprints
        .iter()
        .flat_map(|it| it.to_le_bytes())
        .collect();
    if let Err(error) = runtime::set_variable(MACHINES, &VENDOR, ATTRIBUTES, &bytes) {
        log::warn!(
            "the firmware cannot store a variable ({}), so a migration will take along only those \
             that the OS has written since its boot",
            error.status()
        );
    }
    fingerprints
}

/// Visits those that could move.
fn each(mut visit: impl FnMut(Variable)) {
    let (mut name, mut vendor) = (vec![0; MAX_NAME_UNITS], VENDOR);
    let mut buffer = vec![0; MAX_VARIABLE_BYTES];
    for _ in 0..MAX_VARIABLES {
        if runtime::get_next_variable_key(&mut name, &mut vendor).is_err() {
            return;
        }
        if let Ok(name) = CStr16::from_u16_until_nul(&name)
            && let Ok((data, attributes)) = runtime::get_variable(name, &vendor, &mut buffer)
        {
            let variable = Variable {
                vendor: vendor.0.to_bytes(),
                name: name.to_u16_slice_with_nul().into(),
                attributes: attributes.bits(),
                data: data.into(),
            };
            if variable.can_move() && !is_ours(&variable) {
                visit(variable);
            }
        }
    }
}
