// SPDX-License-Identifier: GPL-2.0-only
// The client against a module whose answers the test gives, one by one.
#include <unistd.h>

#include <future>
#include <utility>

#include "core/remote_store.h"
#include "tests/support.h"

namespace lostwax {
namespace {

struct PoolTest : testing::Test {
  PoolTest() {
    EXPECT_EQ(bind(listener, &address.any, sizeof address.local), 0);
    EXPECT_EQ(listen(listener, 8), 0);
    const timeval patience{60, 0};
    setsockopt(listener, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
  }

  ~PoolTest() override {
    hang_up();
    close(listener);
    unlink(address.local.sun_path);
  }

  void hang_up() { close(std::exchange(connection, -1)); }

  Bytes receive() {
    uint32_t length = 0;
    EXPECT_EQ(recv(connection, &length, sizeof length, MSG_WAITALL), sizeof length);
    return Bytes::make(length, [&](char* to) { recv(connection, to, length, MSG_WAITALL); });
  }

  void answer(Status status, const std::string& fields = "") {
    const uint32_t length = 1 + fields.size();
    const std::string frame = std::string(reinterpret_cast<const char*>(&length), sizeof length) +
                              static_cast<char>(status) + fields;
    send(connection, frame.data(), frame.size(), MSG_NOSIGNAL);
  }

  // Returns whether the client would take the store from another.
  bool greet(Status status = Status::Ok) {
    hang_up();
    connection = accept(listener, nullptr, nullptr);
    const bool takes = receive().view().back();
    answer(status);
    return takes;
  }

  static uint64_t serial_of(const Bytes& commit) {
    Reply fields(commit.slice(2, 9));
    return fields.u64();
  }

  std::future<std::optional<Fault>> commit() {
    return std::async(std::launch::async, [this] {
      return fault_of([&] { store.commit(caller, {{Change::Put, 1, "key", big}}); });
    });
  }

  const Address address =
      *Address::parse("unix:/tmp/lostwax-pool-test-" + std::to_string(getpid()));
  const int listener = socket(AF_UNIX, SOCK_STREAM, 0);
  int connection = -1;
  const std::string big = std::string(1 << 20, 'x');
  TestCaller caller;
  RemoteStore store{address};
};

TEST(Address, TakesTwoForms) {
  EXPECT_EQ(Address::parse("vsock:5:77")->vsock.svm_port, 77);
  for (const char* bad : {"", "vsock:5", "vsock:5:x", "vsock:-1:7", "unix:", "tcp:1:2"}) {
    EXPECT_FALSE(Address::parse(bad)) << bad;
  }
  EXPECT_FALSE(Address::parse("unix:" + std::string(108, 'x')));
}

TEST_F(PoolTest, ALostCommitIsSentAgainAsItWas) {
  auto fault = commit();
  EXPECT_TRUE(greet(Status::Busy));
  EXPECT_TRUE(greet());
  const Bytes sent = receive();
  EXPECT_FALSE(greet());
  EXPECT_TRUE(receive().view() == sent.view());
  answer(Status::Full);
  EXPECT_EQ(fault.get(), Fault::Full);

  fault = commit();
  EXPECT_EQ(serial_of(receive()), serial_of(sent) + 1);
  answer(Status::Ok);
  EXPECT_EQ(fault.get(), std::nullopt);
  EXPECT_EQ(store.traffic().reconnects, 1);
}

TEST_F(PoolTest, ACommitThatWasGivenUpIsOvertakenBeforeAnyRead) {
  auto fault = commit();
  greet();
  const uint64_t serial = serial_of(receive());
  greet(Status::Superseded);
  EXPECT_EQ(fault.get(), Fault::InDoubt);

  auto value = std::async(std::launch::async, [&] { return store.get(caller, {1, "key"}); });
  greet();
  EXPECT_EQ(serial_of(receive()), serial + 1);
  answer(Status::Ok);
  EXPECT_EQ(static_cast<Op>(receive().view().front()), Op::Get);
  answer(Status::Ok, std::string("\1\0\0\0\0", 5));
  EXPECT_FALSE(value.get());
}

TEST_F(PoolTest, AShortReplyIsAnError) {
  auto fault =
      std::async(std::launch::async, [&] { return fault_of([&] { store.size(caller, 1); }); });
  greet();
  receive();
  answer(Status::Ok, "abc");
  EXPECT_EQ(fault.get(), Fault::Module);
}

TEST_F(PoolTest, WithoutAModuleNothingIsInDoubtAndTheWaitCanBeKilled) {
  unlink(address.local.sun_path);
  caller.patience = 10ms;
  EXPECT_EQ(commit().get(), Fault::Unreachable);
  caller.patience = 60s;
  caller.killed = true;
  EXPECT_EQ(commit().get(), Fault::Killed);
}

}  // namespace
}  // namespace lostwax
