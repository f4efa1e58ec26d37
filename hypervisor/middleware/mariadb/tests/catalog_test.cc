// SPDX-License-Identifier: GPL-2.0-only
#include "tests/support.h"

namespace lostwax {
namespace {

struct CatalogTest : testing::Test, World {
  Client client{*this};
  const Caller& caller = client.caller;
  // The next run of the server.
  Database later{store, 0};
};

TEST_F(CatalogTest, NamesOutliveARestartAndAreNotTakenTwice) {
  database.catalog.create(caller, "other", 1, false, 1);
  EXPECT_EQ(fault_of([&] { database.catalog.rename(caller, "items", "other"); }),
            Fault::TableExists);
  database.catalog.rename(caller, "items", "things");
  EXPECT_EQ(later.catalog.find(caller, "things")->id, table->id);
  EXPECT_EQ(fault_of([&] { later.catalog.find(caller, "items"); }), Fault::NoSuchTable);
  EXPECT_EQ(fault_of([&] { later.catalog.create(caller, "other", 1, false, 1); }),
            Fault::TableExists);
}

TEST_F(CatalogTest, DropsAndACrashLeaveNothingBehind) {
  client.fill(5);
  database.catalog.truncate(caller, *table);
  EXPECT_EQ(store.entries(), 1);
  for (const char* name : {"./a/t", "./a/u", "temporary"}) {
    client.table = database.catalog.create(caller, name, 3, name[0] != '.', 1);
    client.fill(5);
  }
  later.catalog.drop_all(caller, "./a/");
  EXPECT_EQ(store.entries(), 1);
  later.catalog.drop(caller, "items");
  EXPECT_EQ(store.entries(), 0);
}

TEST_F(CatalogTest, ARenameInDoubtIsLookedUpAgain) {
  store.before_answer = [] { throw Error(Fault::InDoubt); };
  EXPECT_EQ(fault_of([&] { database.catalog.rename(caller, "items", "things"); }), Fault::InDoubt);
  EXPECT_EQ(database.catalog.find(caller, "things"), table);
}

TEST_F(CatalogTest, ALaterFormatIsRefused) {
  store.commit(caller, {{Change::Put, Catalog::kSpace, "new", key(2)}});
  EXPECT_EQ(fault_of([&] { later.catalog.find(caller, "items"); }), Fault::Module);
}

TEST_F(CatalogTest, ADeleteRecordsTheCounter) {
  client.fill(5);
  table->counter.pass(&client, 4);
  client.remove(4);
  client.transaction.record_counter(table);
  client.commit();
  EXPECT_EQ(later.catalog.find(caller, "items")->counter.next(), 5);
}

TEST(Counter, FollowsTheSeriesAndGoesBackOnlyIfNobodyElseHasUsedIt) {
  Counter counter;
  const int one = 0, other = 0;
  EXPECT_EQ(counter.reserve(&one, 0, 3, 10, 2, 127), 3);
  const Counter::Position position = counter.pass(&one, 100);
  counter.go_back(position);
  EXPECT_EQ(counter.reserve(&other, 0, 1, 1, 1, 127), 23);
  counter.go_back(position);
  EXPECT_EQ(counter.next(), 24);
  counter.pass(&one, ~0ULL);
  EXPECT_EQ(counter.reserve(&one, 0, 1, 2, 5, ~0ULL), ~0ULL);
}

}  // namespace
}  // namespace lostwax
