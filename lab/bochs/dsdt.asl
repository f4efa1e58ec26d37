// Bochs's i440FX board, as far as an OS cannot find it by itself.

DefinitionBlock ("", "DSDT", 2, "LSTWAX", "BOCHS", 1)
{
    Name (_S5, Package () { 0, 0, 0, 0 })

    Scope (_SB)
    {
        Device (PCI0)
        {
            Name (_HID, EisaId ("PNP0A03"))
            Name (_UID, 0)
            Name (_CRS, ResourceTemplate ()
            {
                WordBusNumber (ResourceProducer, MinFixed, MaxFixed, , 0, 0, 0xFF, 0, 0x100)
                IO (Decode16, 0xCF8, 0xCF8, 1, 8)
                WordIO (ResourceProducer, MinFixed, MaxFixed, , , 0, 0, 0xCF7, 0, 0xCF8)
                WordIO (ResourceProducer, MinFixed, MaxFixed, , , 0, 0xD00, 0xFFFF, 0, 0xF300)
                DWordMemory (ResourceProducer, , MinFixed, MaxFixed, , ,
                    0, 0x80000000, 0xFEBFFFFF, 0, 0x7EC00000)
                QWordMemory (ResourceProducer, , MinFixed, MaxFixed, , ,
                    0, 0x100000000, 0xFFFFFFFFFF, 0, 0xFF00000000)
            })

            // USB and the two NICs each have a line of the IO-APIC, which is active high.
            Name (_PRT, Package ()
            {
                Package () { 0x0001FFFF, 3, LNKD, 0 },
                Package () { 0x0002FFFF, 0, LNKB, 0 },
                Package () { 0x0003FFFF, 0, LNKC, 0 },
            })
        }

#define LINK(name, line) \
        Device (name) \
        { \
            Name (_HID, EisaId ("PNP0C0F")) \
            Name (_UID, line) \
            Name (_CRS, ResourceTemplate () { Interrupt (, Level, ActiveHigh, Shared) { line } }) \
            Name (_PRS, ResourceTemplate () { Interrupt (, Level, ActiveHigh, Shared) { line } }) \
            Method (_SRS, 1) { } \
            Method (_DIS) { } \
        }
        LINK (LNKB, 17)
        LINK (LNKC, 18)
        LINK (LNKD, 19)

        Device (RTC)
        {
            Name (_HID, EisaId ("PNP0B00"))
            Name (_CRS, ResourceTemplate () { IO (Decode16, 0x70, 0x70, 1, 2) IRQNoFlags () { 8 } })
        }

        Device (KBD)
        {
            Name (_HID, EisaId ("PNP0303"))
            Name (_CRS, ResourceTemplate ()
            {
                IO (Decode16, 0x60, 0x60, 1, 1)
                IO (Decode16, 0x64, 0x64, 1, 1)
                IRQNoFlags () { 1 }
            })
        }

        Device (COM1)
        {
            Name (_HID, EisaId ("PNP0501"))
            Name (_CRS, ResourceTemplate () { IO (Decode16, 0x3F8, 0x3F8, 1, 8) IRQNoFlags () { 4 } })
        }
    }
}
