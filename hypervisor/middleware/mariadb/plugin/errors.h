// SPDX-License-Identifier: GPL-2.0-only
// Turns the core's exceptions into the server's error numbers. None may reach the server.
#pragma once

#include <string>

namespace lostwax {

// The handler error for the exception that is being handled.
int translate_exception() noexcept;

// What the last such exception of this thread said, if it led to `error`.
const char* error_text(int error);

// Gives the client that text, where the server would show only a number.
int raise_text(int error);

// Tells the client that the engine lacks `feature`.
int refuse(const char* feature);

template <typename Work>
int guard(Work work) noexcept {
  try {
    return work();
  } catch (...) {
    return translate_exception();
  }
}

}  // namespace lostwax
