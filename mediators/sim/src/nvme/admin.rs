//! The admin command set.

use super::controller::WriteZeroes;
use super::pci::VECTORS;
use super::spec::*;
use super::state::State;
use crate::medium::Medium;

/// What an asynchronous event reports.
pub const EVENT: u32 = 0x0002_0101;

impl State {
    pub fn run_admin(&mut self, entry: Entry) -> Outcome {
        let (first, second) = (entry.0[10], entry.0[11]);
        let id = first as u16;
        match entry.opcode() {
            CREATE_CQ | CREATE_SQ => self.create_queue(entry),
            DELETE_SQ if id != 0 && self.sqs.remove(&id).is_some() => {
                // Its commands are carried out or aborted by the time that this one completes.
                let tasks: Vec<_> = self.tasks.extract_if(.., |task| task.queue == id).collect();
                for task in tasks {
                    if task.outcome.is_none() && self.random.bool() {
                        _ = self.run_io(task.entry);
                    }
                }
                Ok(0)
            }
            DELETE_CQ if self.sqs.values().any(|sq| sq.cq == id) => Err(INVALID_DELETION),
            DELETE_CQ if self.cqs.remove(&id).is_some() => Ok(0),
            DELETE_SQ | DELETE_CQ => Err(INVALID_QUEUE_ID),
            IDENTIFY => {
                let data = self.identify(first as u8, entry.0[1])?;
                self.write_to_host(entry, &data).map(|()| 0)
            }
            ABORT => Ok(1),
            GET_FEATURES => self.feature(first & 0xFF),
            SET_FEATURES => self.set_feature(first & 0xFF, second),
            ASYNC_EVENT => {
                self.events = self.events.checked_sub(1).ok_or(EVENT_LIMIT_EXCEEDED)?;
                Ok(EVENT)
            }
            // The log shows whether one of these got here.
            GET_LOG_PAGE | NS_MANAGEMENT | FIRMWARE_COMMIT | NS_ATTACHMENT | DOORBELL_BUFFER
            | FORMAT | SECURITY_SEND | SANITIZE => Ok(0),
            _ => Err(INVALID_OPCODE),
        }
    }

    fn create_queue(&mut self, entry: Entry) -> Outcome {
        let (id, entries) = (entry.0[10] as u16, (entry.0[10] >> 16) + 1);
        let (flags, partner, base) = (entry.0[11], (entry.0[11] >> 16) as u16, entry.wide(6));
        let is_cq = entry.opcode() == CREATE_CQ;
        let exists = match is_cq {
            true => self.cqs.contains_key(&id),
            false => self.sqs.contains_key(&id),
        };
        let faults = [
            (exists || id > self.queue_limit(), INVALID_QUEUE_ID),
            (
                entries < 2 || entries > self.model.depth,
                INVALID_QUEUE_SIZE,
            ),
            (self.cc & 0xFF << 16 != CC_SIZES, INVALID_QUEUE_SIZE),
            (base % PAGE != 0, PRP_OFFSET_INVALID),
            (is_cq && usize::from(partner) >= VECTORS, INVALID_VECTOR),
            (
                !is_cq && (partner == 0 || !self.cqs.contains_key(&partner)),
                INVALID_CQ,
            ),
        ];
        if let Some(&(_, status)) = faults.iter().find(|(found, _)| *found) {
            return Err(status);
        }
        match is_cq {
            true => self.add_cq(
                id,
                base,
                entries,
                (flags & 2 != 0).then_some(partner.into()),
            ),
            false => self.add_sq(id, base, entries, partner),
        }
        self.has_created = true;
        Ok(0)
    }

    /// A host that does not ask has two pairs, which is what EDK2 counts on.
    fn queue_limit(&self) -> u16 {
        match self.granted {
            0 => self.model.queues.min(2),
            granted => granted,
        }
    }

    fn feature(&self, feature: u32) -> Outcome {
        match feature {
            ARBITRATION => Ok(3),
            VOLATILE_WRITE_CACHE if self.model.write_cache => {
                Ok(self.namespaces[0].is_caching().into())
            }
            NUMBER_OF_QUEUES => Ok(u32::from(self.queue_limit() - 1) * 0x1_0001),
            _ => Err(INVALID_FIELD),
        }
    }

    fn set_feature(&mut self, feature: u32, value: u32) -> Outcome {
        self.feature(feature)?;
        match feature {
            VOLATILE_WRITE_CACHE => {
                let set = |medium: &Medium| medium.set_caching(value & 1 != 0);
                let result = self.namespaces.iter().try_for_each(set);
                result.map(|()| 0).or(Err(WRITE_FAULT))
            }
            NUMBER_OF_QUEUES if self.has_created => Err(SEQUENCE_ERROR),
            NUMBER_OF_QUEUES => {
                self.granted = (value as u16).saturating_add(1).min(self.model.queues);
                self.feature(feature)
            }
            _ => Ok(0),
        }
    }

    fn identify(&self, subject: u8, namespace: u32) -> Result<Vec<u8>, u16> {
        let mut data = vec![0; 4096];
        let mut put = |at: usize, bytes: &[u8]| data[at..][..bytes.len()].copy_from_slice(bytes);
        let (model, count) = (&self.model, self.namespaces.len() as u32);
        match subject {
            // The id after the last namespace's is valid and inactive.
            0 if namespace == count + 1 => {}
            0 => {
                let medium = self.medium(namespace)?;
                let sector_bytes = medium.sector_bytes();
                let metadata = 8 * u8::from(model.with_metadata == Some(namespace));
                put(0, &(medium.bytes() / u64::from(sector_bytes)).to_le_bytes());
                put(25, &[17, 0x21]);
                put(
                    120,
                    &(0x5254_0000_0000_0000 + u64::from(namespace)).to_be_bytes(),
                );
                put(128 + 4 * 17, &[metadata, 0, sector_bytes.ilog2() as u8]);
            }
            1 => {
                let write_zeroes = u8::from(model.write_zeroes != WriteZeroes::Absent) << 3;
                put(
                    4,
                    format!("{:20}{:40}", "root", "Simulated NVMe").as_bytes(),
                );
                put(77, &[model.mdts]);
                put(256, &0x010Au16.to_le_bytes());
                put(516, &(count + 1).to_le_bytes());
                put(
                    520,
                    &[0x85 | write_zeroes, 1, 1, 0, 0, model.write_cache.into()],
                );
                put(536, &[1]);
            }
            2 if model.lists_namespaces => {
                (1..=count).for_each(|id| put(4 * (id as usize - 1), &id.to_le_bytes()));
            }
            _ => return Err(INVALID_FIELD),
        }
        Ok(data)
    }
}
