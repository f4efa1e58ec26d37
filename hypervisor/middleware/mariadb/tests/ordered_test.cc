// SPDX-License-Identifier: GPL-2.0-only
#include "core/ordered.h"

#include <gtest/gtest.h>

#include <limits>
#include <random>

namespace lostwax {
namespace {

template <typename T>
int order(const T& one, const T& other) {
  return (one > other) - (one < other);
}

template <typename Number>
void expect_same_order(void (*append)(std::string&, View), std::vector<Number> numbers) {
  numbers.insert(numbers.end(), {0, 1, 255, 256, std::numeric_limits<Number>::lowest(),
                                 std::numeric_limits<Number>::max()});
  const auto code = [&](Number number) {
    std::string key = "an earlier part";
    append(key, {reinterpret_cast<const char*>(&number), sizeof number});
    return key;
  };
  for (const Number one : numbers) {
    for (const Number other : numbers) {
      EXPECT_EQ(order(code(one), code(other)), order(one, other)) << one << " and " << other;
    }
  }
}

// Mostly spaces, and as long as a few chunks.
std::vector<std::string> tricky_strings() {
  std::mt19937 random(1);
  std::vector<std::string> strings;
  while (strings.size() < 200) {
    std::string string(random() % 40, ' ');
    for (int changes = random() % 3; changes > 0 && !string.empty(); --changes) {
      string[random() % string.size()] = "\0\x01\x1f!\xff"[random() % 5];
    }
    strings.push_back(string);
  }
  return strings;
}

TEST(Ordered, NumbersKeepTheirOrder) {
  expect_same_order<int16_t>(ordered::append_signed, {-1, -256, -257});
  expect_same_order<int64_t>(ordered::append_signed, {-1, 1LL << 32});
  expect_same_order<uint32_t>(ordered::append_unsigned, {1U << 31});
  expect_same_order<float>(ordered::append_float, {-0.0F, -1.5F, -1.25F, 1e-45F, -1e-45F});
  expect_same_order<double>(ordered::append_float, {-0.0, -2, 5e-324, -5e-324});
}

TEST(Ordered, StringsKeepTheirOrderWhateverFollowsAndTurnItWhenInverted) {
  const auto strings = tricky_strings();
  for (const std::string& one : strings) {
    for (const std::string& other : strings) {
      std::string first, second;
      ordered::append_string(first, one);
      ordered::append_string(second, other);
      ASSERT_EQ(order(first + '\xff', second + '\0'), one == other ? 1 : order(one, other));
      ordered::invert(first, 0);
      ordered::invert(second, 0);
      ASSERT_EQ(order(first, second), order(other, one));
    }
  }
}

TEST(Ordered, PaddedStringsCompareAsIfFilledWithSpaces) {
  const auto strings = tricky_strings();
  for (const View space : {View(" "), View(" !")}) {
    const auto filled = [&](std::string string) {
      while (string.size() < 50) string += space[string.size() % space.size()];
      return string;
    };
    for (const std::string& one : strings) {
      for (const std::string& other : strings) {
        std::string first, second;
        ordered::append_padded(first, one, space);
        ordered::append_padded(second, other, space);
        ASSERT_EQ(order(first, second), order(filled(one), filled(other)));
        ASSERT_TRUE(first == second || !Range::prefix(first).contains(second));
      }
    }
  }
}

TEST(Ordered, APrefixEndsAtItsLastByteThatCanGrow) {
  EXPECT_EQ(after_prefix("a\xff\xff"), "b");
  EXPECT_EQ(after_prefix("\xff"), std::nullopt);
}

}  // namespace
}  // namespace lostwax
