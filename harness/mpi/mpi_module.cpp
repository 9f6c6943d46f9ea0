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

// MPI counts are ints, so a letter travels in pieces.
constexpr size_t kPieceBytes = size_t{1} << 26U;
constexpr int kMoreTag = 1;
constexpr int kLastTag = 2;

// NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker): requests are completed by later calls.
class MpiLaunch : public Launch {
 public:
  MpiLaunch() {
    int provided = 0;
    MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &process_);
    MPI_Comm_size(MPI_COMM_WORLD, &processes_);
    MPI_Comm host = MPI_COMM_NULL;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, process_, MPI_INFO_NULL, &host);
    MPI_Comm_size(host, &processes_on_host_);
    MPI_Comm_free(&host);
    utsname own{};
    uname(&own);
    std::vector<utsname> all(processes_);
    MPI_Allgather(&own, sizeof(own), MPI_BYTE, all.data(), sizeof(own), MPI_BYTE, MPI_COMM_WORLD);
    for (const utsname& system : all) hosts_.emplace_back(system.nodename);
  }

  int process() const override { return process_; }
  int processes() const override { return processes_; }
  int processes_on_host() const override { return processes_on_host_; }
  const std::vector<std::string>& hosts() const override { return hosts_; }
  bool is_posting() const override { return !outgoing_.empty(); }
  void finalize() override { MPI_Finalize(); }

  void post(int to, std::string bytes) override {
    const auto letter = std::make_shared<std::string>(std::move(bytes));
    for (size_t first = 0; first <= letter->size(); first += kPieceBytes) {
      const size_t size = std::min(kPieceBytes, letter->size() - first);
      MPI_Isend(letter->data() + first, static_cast<int>(size), MPI_BYTE, to,
                size == kPieceBytes ? kMoreTag : kLastTag, MPI_COMM_WORLD,
                &outgoing_.emplace_back(Outgoing{letter}).request);
    }
  }

  std::optional<Letter> poll() override {
    outgoing_.remove_if([](Outgoing& piece) { return is_done(piece.request); });
    while (is_done(receiving_)) {
      if (const auto whole = incoming_.extract(std::exchange(last_piece_from_, -1))) {
        return Letter{whole.key(), std::move(whole.mapped())};
      }
      int arrived = 0;
      MPI_Status status;
      MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &arrived, &status);
      if (arrived == 0) break;
      int size = 0;
      MPI_Get_count(&status, MPI_BYTE, &size);
      std::string& letter = incoming_[status.MPI_SOURCE];
      letter.resize(letter.size() + size);
      MPI_Irecv(letter.data() + letter.size() - size, size, MPI_BYTE, status.MPI_SOURCE,
                status.MPI_TAG, MPI_COMM_WORLD, &receiving_);
      if (status.MPI_TAG == kLastTag) last_piece_from_ = status.MPI_SOURCE;
    }
    return std::nullopt;
  }

 private:
  struct Outgoing {
    std::shared_ptr<std::string> letter;
    MPI_Request request = MPI_REQUEST_NULL;
  };

  static bool is_done(MPI_Request& request) {
    int done = 0;
    MPI_Test(&request, &done, MPI_STATUS_IGNORE);
    return done != 0;
  }

  int process_ = 0;
  int processes_ = 1;
  int processes_on_host_ = 1;
  std::vector<std::string> hosts_;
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
