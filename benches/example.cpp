// example SEED MESSAGES: validates a stream of messages and prints a checksum.
//
// It stands in for a server with code generated from a schema. Each of 512 message types has a handler of its own.
// A few types are popular, senders of a type mostly fill in the same optional fields, and nearly every value is
// valid. The compiler is told none of that, so the hot paths jump over unused code and overflow the instruction cache.
//
// It is synthetic, and does little but fetch and branch. `benches/compare` measures real programs.

#include <array>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <random>
#include <utility>
#include <vector>

constexpr unsigned TYPES = 512, FIELDS = 20;

struct Message {
    uint32_t type;
    uint32_t present; // A bit for each field.
    uint32_t fields[FIELDS];
};

struct Log {
    uint64_t repairs = 0, digest = 0;
};

// Gives each field of each type its own rule and constants.
constexpr uint32_t schema(uint32_t type, uint32_t field) {
    uint32_t x = (type * FIELDS + field + 1) * 2654435761u;
    x = (x ^ x >> 15) * 2246822519u;
    return x ^ x >> 13;
}

__attribute__((noinline)) static void report(Log &log, uint32_t rule, uint32_t value) {
    log.repairs++;
    log.digest = log.digest * 31 + (rule ^ value);
}

// Valid values lie in 1..65535.
__attribute__((always_inline)) static inline uint64_t accept(uint64_t sum, uint32_t rule, uint32_t value, Log &log) {
    uint32_t limit = 65536 + rule % 50000;
    if (value == 0) {
        report(log, rule, value);
        value = rule % 1000;
    } else if (value >= limit) {
        report(log, rule, value);
        value = rule & 16 ? limit - 1 : value % limit;
    }
    switch (rule % 3) {
    case 0: return sum + value * (rule >> 20);
    case 1: return sum ^ uint64_t{value} << (rule >> 27);
    default: return sum * 5 + value;
    }
}

template <unsigned Type, unsigned... Field>
static uint64_t validate(const Message &message, Log &log, std::integer_sequence<unsigned, Field...>) {
    uint64_t sum = Type;
    constexpr uint32_t rules[] = {schema(Type, Field)...};
    ((sum = message.present >> Field & 1 ? accept(sum, rules[Field], message.fields[Field], log) : sum), ...);
    return sum;
}

template <unsigned Type> static uint64_t handle(const Message &message, Log &log) {
    return validate<Type>(message, log, std::make_integer_sequence<unsigned, FIELDS>());
}

template <unsigned... Type> constexpr auto make_handlers(std::integer_sequence<unsigned, Type...>) {
    return std::array{handle<Type>...};
}

static std::vector<Message> make_traffic(unsigned seed) {
    std::mt19937 random(seed);
    // Popularity follows Zipf's law, and has nothing to do with the order of the handlers in the program.
    std::vector<double> popularity(TYPES);
    for (unsigned rank = 0; rank < TYPES; rank++)
        popularity[rank * 197 % TYPES] = 1.0 / (rank + 1);
    std::discrete_distribution<uint32_t> types(popularity.begin(), popularity.end());

    std::vector<Message> traffic(10000);
    for (Message &message : traffic) {
        message.type = types(random);
        message.present = schema(message.type, FIELDS);
        if (random() % 50 == 0)
            message.present ^= 1u << random() % FIELDS;
        for (uint32_t &value : message.fields)
            value = random() % 1000 ? 1 + random() % 65535 : random() % 2 * random();
    }
    return traffic;
}

int main(int argc, char **argv) {
    if (argc != 3) {
        std::fprintf(stderr, "usage: example SEED MESSAGES\n");
        return 2;
    }
    static constexpr auto handlers = make_handlers(std::make_integer_sequence<unsigned, TYPES>());
    std::vector<Message> traffic = make_traffic(std::atoi(argv[1]));
    Log log;
    uint64_t sum = 0;
    for (long left = std::atol(argv[2]); left > 0; left -= traffic.size())
        for (const Message &message : traffic)
            sum += handlers[message.type](message, log);
    std::printf("checksum %016lx, %lu repairs\n", sum ^ log.digest, log.repairs);
}
