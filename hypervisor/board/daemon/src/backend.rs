//! A back end, whose every answer the daemon waits for.

use std::path::Path;

use lostwax_backend::protocol::{Handle, Handles, Order, Plan, Status};

use crate::confined::{Answer, Confined};
use crate::{Context, Result, files};

// In a slot's runtime folder.
const PLACE: &str = "backend";
pub(crate) const SCROLLBACK: &str = "console";

pub type Backend = Confined<Status>;

impl Answer for Status {
    type Order = Order;
    const REPORT: Order = Order::Report;
    const QUIT: Order = Order::Quit;
}

impl Backend {
    /// Returns once it is confined and stands by. It has touched nothing of the guest's.
    pub fn spawn(program: &Path, slot: &str, plan: &Plan) -> Result<Self> {
        let mut backend = Self::launch(program, slot, plan, &Handles::default())?;
        let answer = backend.hear_out();
        answer.to(format_args!("start {}", program.display()))?;
        Ok(backend)
    }

    /// The one that an earlier daemon left, and what it holds for us. One that is mute is ended.
    pub fn adopt(folder: &Path) -> Result<Option<(Self, Handles)>> {
        Ok(Self::find(&folder.join(PLACE))?.and_then(|mut backend| {
            let lent = backend.exchange(&Order::Lend, &Handles::default());
            lent.ok().map(|handles| (backend, handles))
        }))
    }

    /// Gives it the guest, by `Order::ServeBoard` or `Order::ServeVm`. From then on it outlives us.
    pub fn serve(&mut self, folder: &Path, order: Order, handles: Handles) -> Result<()> {
        let scrollback = files::private().open(folder.join(SCROLLBACK));
        let scrollback = scrollback.to(format_args!("write to {}", folder.display()))?;
        let handles = handles
            .with(Handle::Scrollback, scrollback)
            .and(self.record(&folder.join(PLACE))?);
        self.order_with(order, &handles)
    }

    pub fn order(&mut self, order: Order) -> Result<()> {
        self.order_with(order, &Handles::default())
    }

    pub fn order_with(&mut self, order: Order, handles: &Handles) -> Result<()> {
        self.exchange(&order, handles)
            .map(drop)
            .to("reach the back end")
    }
}
