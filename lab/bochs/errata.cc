// Where Bochs 3.0 strays from the manuals in a way that a hypervisor meets.

#include "board.h"

#include "cpu/apic.h"

void deliver_init(BX_CPU_C *) WRAP("_ZN8BX_CPU_C12deliver_INITEv");

// Bochs drops an INIT that comes during an exit. A CPU holds it (SDM volume 3, 24.8).
void deliver_init(BX_CPU_C *cpu) {
  if (cpu->activity_state != BX_CPU_C::BX_ACTIVITY_STATE_WAIT_FOR_SIPI) {
    cpu->signal_event(BX_EVENT_INIT);
  }
}

void start_cpu(BX_CPU_C *, unsigned) REAL("_ZN8BX_CPU_C12deliver_SIPIEj");
void deliver_startup(BX_CPU_C *, unsigned) WRAP("_ZN8BX_CPU_C12deliver_SIPIEj");

// Its exit would abandon the sender's instruction, and with it the other targets of a broadcast.
void deliver_startup(BX_CPU_C *cpu, unsigned vector) {
  jmp_buf senders;
  memcpy(senders, BX_CPU_C::jmp_buf_env, sizeof senders);
  if (!setjmp(BX_CPU_C::jmp_buf_env)) start_cpu(cpu, vector);
  memcpy(BX_CPU_C::jmp_buf_env, senders, sizeof senders);
}

void reset_cpu(BX_CPU_C *, unsigned) REAL("_ZN8BX_CPU_C5resetEj");
void reset_or_init(BX_CPU_C *, unsigned) WRAP("_ZN8BX_CPU_C5resetEj");

// An INIT leaves an APIC in x2APIC mode (11.12.5.1).
void reset_or_init(BX_CPU_C *cpu, unsigned kind) {
  Bit64u base = cpu->msr.apicbase;
  reset_cpu(cpu, kind);
  if (kind == BX_RESET_SOFTWARE) cpu->relocate_apic(base);
}

void move_apic(bx_local_apic_c *, bx_phy_address) REAL("_ZN15bx_local_apic_c8set_baseEm");
void switch_apic(bx_local_apic_c *, bx_phy_address) WRAP("_ZN15bx_local_apic_c8set_baseEm");

// Bochs never turns an APIC on again, and an OS must turn it off to leave x2APIC mode (11.12.5). So
// here that only resets it.
void switch_apic(bx_local_apic_c *apic, bx_phy_address base) {
  constexpr bx_phy_address ENABLED = 1 << 11;
  move_apic(apic, base);
  if (!(base & ENABLED)) {
    apic->reset(BX_RESET_SOFTWARE);
    move_apic(apic, apic->cpu->msr.apicbase = base | ENABLED);
  }
}

void exit_guest(BX_CPU_C *, int, Bit64u, Bit64u) REAL("_ZN8BX_CPU_C10Svm_VmexitEimm");
void intercept(BX_CPU_C *, int, Bit64u, Bit64u) WRAP("_ZN8BX_CPU_C10Svm_VmexitEimm");

// An instruction that AMD-V intercepts has not run, so no single step is due, least of all in the host.
void intercept(BX_CPU_C *cpu, int reason, Bit64u first, Bit64u second) {
  cpu->debug_trap = 0;
  exit_guest(cpu, reason, first, second);
}
