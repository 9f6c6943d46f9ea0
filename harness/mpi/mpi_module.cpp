// The only file that uses MPI. It is built as a library of its own.
#include <mpi.h>
#include <sys/utsname.h>

#include <array>
#include <list>
#include <map>
#include <utility>

#include "harness/mpi/launch.hpp"

namespace moe {
namespace {

// MPI counts are ints, so a packet travels in pieces.
constexpr size_t kPieceBytes = size_t{1} << 26U;
constexpr int kMoreTag = 1;
constexpr int kLastTag = 2;

// NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker): requests are completed by later calls.
class MpiLaunch : public Launch {
 public:
  MpiLaunch() {
    int provided = 0;
    MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &process);
    MPI_Comm_size(MPI_COMM_WORLD, &processes);
    MPI_Comm host = MPI_COMM_NULL;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, process, MPI_INFO_NULL, &host);
    MPI_Comm_size(host, &processes_on_host);
    MPI_Comm_free(&host);
    utsname own{};
    uname(&own);
    std::vector<utsname> all(processes);
    MPI_Allgather(&own, sizeof(own), MPI_BYTE, all.data(), sizeof(own), MPI_BYTE, MPI_COMM_WORLD);
    for (const utsname& system : all) hosts.emplace_back(system.nodename);
  }

  bool is_sending() const override { return !outgoing_.empty(); }
  void finalize() override { MPI_Finalize(); }

  void send(int to, std::string bytes) override {
    const auto packet = std::make_shared<std::string>(std::move(bytes));
    for (size_t first = 0; first <= packet->size(); first += kPieceBytes) {
      const size_t size = std::min(kPieceBytes, packet->size() - first);
      MPI_Isend(packet->data() + first, static_cast<int>(size), MPI_BYTE, to,
                size == kPieceBytes ? kMoreTag : kLastTag, MPI_COMM_WORLD,
                &outgoing_.emplace_back(Outgoing{packet}).request);
    }
  }

  std::optional<Packet> poll() override {
    outgoing_.remove_if([](Outgoing& piece) { return is_done(piece.request); });
    while (is_done(receiving_)) {
      if (const auto whole = incoming_.extract(std::exchange(last_piece_from_, -1))) {
        return Packet{whole.key(), std::move(whole.mapped())};
      }
      int arrived = 0;
      MPI_Status status;
      MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &arrived, &status);
      if (arrived == 0) break;
      int size = 0;
      MPI_Get_count(&status, MPI_BYTE, &size);
      std::string& packet = incoming_[status.MPI_SOURCE];
      packet.resize(packet.size() + size);
      MPI_Irecv(packet.data() + packet.size() - size, size, MPI_BYTE, status.MPI_SOURCE,
                status.MPI_TAG, MPI_COMM_WORLD, &receiving_);
      if (status.MPI_TAG == kLastTag) last_piece_from_ = status.MPI_SOURCE;
    }
    return std::nullopt;
  }

 private:
  struct Outgoing {
    std::shared_ptr<std::string> packet;
    MPI_Request request = MPI_REQUEST_NULL;
  };

  static bool is_done(MPI_Request& request) {
    int done = 0;
    MPI_Test(&request, &done, MPI_STATUS_IGNORE);
    return done != 0;
  }

  std::list<Outgoing> outgoing_;
  std::map<int, std::string> incoming_;
  MPI_Request receiving_ = MPI_REQUEST_NULL;
  int last_piece_from_ = -1;
};
// NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker)

std::string library_version() {
  std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> text{};
  int length = 0;
  MPI_Get_library_version(text.data(), &length);
  const std::string all = text.data();
  return all.substr(0, all.find_first_of(",\n"));
}

}  // namespace

extern "C" const MpiModule moe_conform_mpi_module{
    library_version, []() -> std::unique_ptr<Launch> { return std::make_unique<MpiLaunch>(); }};

}  // namespace moe
