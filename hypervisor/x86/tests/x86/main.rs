mod acpi;
mod decode;
mod detour;
mod identity;
mod ipi;
mod machine;
mod paging;
mod pe;
