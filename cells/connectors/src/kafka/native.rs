//! Safe wrappers for the librdkafka calls that the `rdkafka` crate lacks.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString};
use std::ptr;

use rdkafka::bindings as sys;
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::BorrowedMessage;
use rdkafka::types::RDKafkaRespErr;

use super::client::{KafkaConsumer, REQUEST_TIMEOUT};

const NO_ERROR: RDKafkaRespErr = RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR;

/// Returns the epoch of the leader that wrote `message` (KIP-320), or -1 if the broker has none.
pub fn get_leader_epoch(message: &BorrowedMessage<'_>) -> i32 {
    // SAFETY: the message is alive for the duration of the borrow.
    unsafe { sys::rd_kafka_message_leader_epoch(message.ptr()) }
}

/// Returns the value of the last header called `name`, in any letter case. The crate's accessor
/// panics on a name that is not UTF-8.
pub fn find_header<'a>(message: &'a BorrowedMessage<'_>, name: &str) -> Option<&'a [u8]> {
    let mut headers = ptr::null_mut();
    // SAFETY: the message is alive, and owns the list that it returns.
    if unsafe { sys::rd_kafka_message_headers(message.ptr(), &raw mut headers) } != NO_ERROR {
        return None;
    }
    let mut found = None;
    let mut header_name = ptr::null();
    let mut value = ptr::null();
    let mut size = 0;
    let mut index = 0;
    // SAFETY: the call checks `index`. On success `header_name` is NUL-terminated, and `value` is
    // null or points to `size` bytes. Both live as long as the message.
    unsafe {
        while sys::rd_kafka_header_get_all(
            headers,
            index,
            &raw mut header_name,
            &raw mut value,
            &raw mut size,
        ) == NO_ERROR
        {
            if CStr::from_ptr(header_name)
                .to_bytes()
                .eq_ignore_ascii_case(name.as_bytes())
            {
                found = (!value.is_null())
                    .then(|| std::slice::from_raw_parts(value.cast::<u8>(), size));
            }
            index += 1;
        }
    }
    found
}

/// Requests from the broker `broker_id` the id of `topic` (KIP-516). Brokers before Kafka 2.8 have
/// none.
pub fn fetch_topic_id(
    consumer: &KafkaConsumer,
    broker_id: i32,
    topic: &str,
) -> Result<Option<u128>, KafkaError> {
    let topic = CString::new(topic)?;
    let mut names = [topic.as_ptr()];
    let mut error_text = [0; 128];
    let timeout_ms = REQUEST_TIMEOUT.as_millis() as i32;
    let handle = consumer.client().native_ptr();
    // SAFETY: `handle` is alive. The request copies `options` and `topics`, and holds a reference
    // to `queue`. Each object is destroyed once, after its last use.
    let result = unsafe {
        let queue = sys::rd_kafka_queue_new(handle);
        let options = sys::rd_kafka_AdminOptions_new(
            handle,
            sys::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS,
        );
        sys::rd_kafka_AdminOptions_set_request_timeout(
            options,
            timeout_ms,
            error_text.as_mut_ptr(),
            error_text.len(),
        );
        sys::rd_kafka_AdminOptions_set_broker(
            options,
            broker_id,
            error_text.as_mut_ptr(),
            error_text.len(),
        );
        let topics = sys::rd_kafka_TopicCollection_of_topic_names(names.as_mut_ptr(), names.len());
        sys::rd_kafka_DescribeTopics(handle, topics, options, queue);
        sys::rd_kafka_TopicCollection_destroy(topics);
        sys::rd_kafka_AdminOptions_destroy(options);
        let event = sys::rd_kafka_queue_poll(queue, 2 * timeout_ms);
        let mut result = Err(RDKafkaErrorCode::OperationTimedOut);
        if !event.is_null() {
            result = read_topic_id(event);
            sys::rd_kafka_event_destroy(event);
        }
        sys::rd_kafka_queue_destroy(queue);
        result
    };
    result
        .map(|id| Some(id).filter(|&id| id != 0))
        .map_err(KafkaError::MetadataFetch)
}

/// # Safety
///
/// `event` must be the live result of a `DescribeTopics` request.
unsafe fn read_topic_id(event: *mut sys::rd_kafka_event_t) -> Result<u128, RDKafkaErrorCode> {
    // SAFETY: `event` owns all objects below, and `descriptions` has `count` elements.
    unsafe {
        let error = sys::rd_kafka_event_error(event);
        if error != NO_ERROR {
            return Err(error.into());
        }
        let mut count = 0;
        let result = sys::rd_kafka_event_DescribeTopics_result(event);
        let descriptions = sys::rd_kafka_DescribeTopics_result_topics(result, &raw mut count);
        if count == 0 {
            return Err(RDKafkaErrorCode::UnknownTopicOrPartition);
        }
        let error = sys::rd_kafka_TopicDescription_error(*descriptions);
        if !error.is_null() {
            return Err(sys::rd_kafka_error_code(error).into());
        }
        let id = sys::rd_kafka_TopicDescription_topic_id(*descriptions);
        let high_bits = sys::rd_kafka_Uuid_most_significant_bits(id) as u64;
        let low_bits = sys::rd_kafka_Uuid_least_significant_bits(id) as u64;
        Ok(u128::from(high_bits) << 64 | u128::from(low_bits))
    }
}
