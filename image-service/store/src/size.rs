use std::fmt;

pub(crate) const MIB: u64 = 1 << 20;

/// A number of bytes, shown both rounded and exactly: two sizes in one message never look equal.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Size(pub u64);

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = [(40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")];
        match units.into_iter().find(|(shift, _)| self.0 >> shift > 0) {
            Some((shift, unit)) => {
                let amount = self.0 as f64 / (1u64 << shift) as f64;
                write!(f, "{amount:.1} {unit} ({} bytes)", self.0)
            }
            None => write!(f, "{} bytes", self.0),
        }
    }
}
