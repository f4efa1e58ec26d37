//! A PCI function that is made of register blocks.

use std::rc::Rc;

use lostwax_hal::{PciFunction, Registers, Width, Window};

/// Any simulated block, so that one function can have several kinds.
#[derive(Clone)]
pub struct Block(Rc<dyn Registers>);

impl Registers for Block {
    fn load(&self, offset: usize, width: Width) -> u32 {
        self.0.load(offset, width)
    }

    fn store(&self, offset: usize, width: Width, value: u32) {
        self.0.store(offset, width, value);
    }
}

#[derive(Clone, Default)]
pub struct Function {
    config: Option<Block>,
    windows: Vec<(Window, Block)>,
}

impl Function {
    pub fn with(mut self, window: Window, block: impl Registers + 'static) -> Self {
        self.windows.push((window, Block(Rc::new(block))));
        self
    }

    pub fn with_config(mut self, block: impl Registers + 'static) -> Self {
        self.config = Some(Block(Rc::new(block)));
        self
    }
}

impl PciFunction for Function {
    type Registers = Block;

    fn config(&self) -> Block {
        self.config
            .clone()
            .expect("this driver was to need no configuration space")
    }

    fn window(&self, window: Window) -> Option<Block> {
        let found = self.windows.iter().find(|(known, _)| *known == window);
        found.map(|(_, block)| block.clone())
    }
}
